//! The SASL conversation that opens a connection. It reads no byte past its end, and so leaves the stream at the
//! client's first ordinary request. A client with a token logs in again before that expires (KIP-368).

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use paceline_protocol::metadata::Metadata;
use paceline_rpc::Stream;
use paceline_wire::{
    ApiKey, ApiVersionsRequest, ApiVersionsResponse, ErrorCode, RequestHeader, Response, SaslAuthenticateRequest,
    SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse, Str, decode_request, encode_response,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Semaphore;

use super::sasl::{Exchange, Step};
use super::{Principal, token};

/// All that a client may send before it has logged in.
const MAX_BYTES: usize = 16 << 10;
const MAX_API_VERSIONS_REQUESTS: usize = 4;
/// Slows the guessing of passwords.
const FAILURE_DELAY: Duration = Duration::from_millis(100);

pub(super) struct Login<'a> {
    stream: &'a mut Stream,
    listener: Arc<str>,
    offered: Vec<&'static str>,
    bytes_left: usize,
}

impl<'a> Login<'a> {
    pub fn new(stream: &'a mut Stream, listener: Arc<str>, offered: Vec<&'static str>) -> Self {
        Self { stream, listener, offered, bytes_left: MAX_BYTES }
    }

    pub async fn run(
        mut self,
        metadata: &impl Fn() -> Arc<Metadata>,
        api_versions: &impl Fn(i16, &ApiVersionsRequest) -> ApiVersionsResponse,
    ) -> io::Result<Principal> {
        let (mut exchange, wrapped) = self.agree_on_mechanism(api_versions).await?;
        loop {
            let mut token = self.read().await?;
            let header = wrapped.then(|| RequestHeader::decode(&mut token)).transpose().map_err(io::Error::other)?;
            if let Some(header) = &header {
                let request: SaslAuthenticateRequest = expect(header, &token)?;
                token = request.auth_bytes;
            }
            let mut response = SaslAuthenticateResponse::default();
            let step = if let Some(mut own) = exchange.take() {
                let (metadata, is_slow) = (metadata(), matches!(own, Exchange::Plain));
                let take = move || (own.step(&token, &metadata), own);
                let (step, own) = if is_slow { compute(take).await? } else { take() };
                exchange = Some(own);
                step.map_err(|failure| failure.to_string())
            } else {
                check_token(token, self.listener.clone(), metadata()).await.map(|verified| {
                    response.session_lifetime_ms = verified.valid_for.as_millis() as i64;
                    Step::Done(String::new(), Principal::by_token(verified))
                })
            };
            match &step {
                Ok(Step::Challenge(reply) | Step::Done(reply, _)) => response.auth_bytes = reply.clone().into(),
                Err(failure) => response = refuse(failure).await,
            }
            match header {
                Some(header) => self.respond(header.correlation_id, header.api_version, &response).await?,
                None if step.is_ok() => {
                    let length = (response.auth_bytes.len() as u32).to_be_bytes();
                    self.write(&[&length[..], &response.auth_bytes].concat()).await?;
                }
                None => {}
            }
            if let Step::Done(_, principal) = step.map_err(io::Error::other)? {
                return Ok(principal);
            }
        }
    }

    /// OAUTHBEARER has one step, and so no exchange. Also says whether tokens come wrapped in SaslAuthenticate. After a
    /// handshake of version 0 they come bare.
    async fn agree_on_mechanism(
        &mut self,
        versions: &impl Fn(i16, &ApiVersionsRequest) -> ApiVersionsResponse,
    ) -> io::Result<(Option<Exchange>, bool)> {
        for _ in 0..=MAX_API_VERSIONS_REQUESTS {
            let mut body = self.read().await?;
            let header = RequestHeader::decode(&mut body).map_err(io::Error::other)?;
            if header.api_key == ApiKey::ApiVersions {
                let (version, response) = match ApiKey::ApiVersions.versions().contains(&header.api_version) {
                    true => (header.api_version, versions(header.api_version, &expect(&header, &body)?)),
                    false => {
                        let served = versions(0, &ApiVersionsRequest::default());
                        (0, ApiVersionsResponse { error_code: ErrorCode::UNSUPPORTED_VERSION, ..served })
                    }
                };
                self.respond(header.correlation_id, version, &response).await?;
                continue;
            }
            let request: SaslHandshakeRequest = expect(&header, &body)?;
            let mechanisms = Vec::from_iter(self.offered.iter().copied().map(Str::from_static));
            let is_offered = mechanisms.contains(&request.mechanism);
            let error_code = if is_offered { ErrorCode::NONE } else { ErrorCode::UNSUPPORTED_SASL_MECHANISM };
            let response = SaslHandshakeResponse { error_code, mechanisms };
            self.respond(header.correlation_id, header.api_version, &response).await?;
            let agreed = is_offered.then(|| (Exchange::new(&request.mechanism), header.api_version > 0));
            return agreed.ok_or_else(|| io::Error::other("the client's SASL mechanism is not offered"));
        }
        Err(io::Error::other("the client keeps asking for ApiVersions and does not log in"))
    }

    async fn read(&mut self) -> io::Result<Bytes> {
        let length = self.stream.read_u32().await? as usize;
        let too_much = || io::Error::other(format!("the client sends more than {MAX_BYTES} bytes before it logs in"));
        self.bytes_left = self.bytes_left.checked_sub(length).ok_or_else(too_much)?;
        let mut frame = vec![0; length];
        self.stream.read_exact(&mut frame).await?;
        Ok(frame.into())
    }

    async fn respond(&mut self, correlation_id: i32, version: i16, response: &impl Response) -> io::Result<()> {
        let mut frame = Vec::new();
        encode_response(&mut frame, correlation_id, version, response);
        self.write(&frame).await
    }

    async fn write(&mut self, frame: &[u8]) -> io::Result<()> {
        self.stream.write_all(frame).await?;
        self.stream.flush().await
    }
}

/// Checking a PLAIN password or a signature takes up to milliseconds, which a crowd of clients must not take from the
/// network threads.
async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    static TURNS: Semaphore = Semaphore::const_new(1);
    let turn = TURNS.acquire().await.map_err(io::Error::other)?;
    paceline_rpc::run_aside(move || (work(), turn).0).await
}

async fn check_token(message: Bytes, listener: Arc<str>, metadata: Arc<Metadata>) -> Result<token::Verified, String> {
    if message.len() > MAX_BYTES {
        return Err(format!("the SASL message is longer than {MAX_BYTES} bytes"));
    }
    let verified = compute(move || token::log_in(&message, &listener, &metadata, SystemTime::now())).await;
    verified.map_err(|error| error.to_string())?.map_err(|failure| failure.to_string())
}

async fn refuse(failure: &str) -> SaslAuthenticateResponse {
    tokio::time::sleep(FAILURE_DELAY).await;
    let error_message = Some(format!("Authentication failed: {failure}").into());
    SaslAuthenticateResponse { error_code: ErrorCode::SASL_AUTHENTICATION_FAILED, error_message, ..Default::default() }
}

/// Extends the session of `principal` by a new token of its own. Any other token ends it.
pub async fn log_in_again(
    principal: &Principal,
    message: Bytes,
    listener: Arc<str>,
    metadata: Arc<Metadata>,
) -> SaslAuthenticateResponse {
    let failure = match check_token(message, listener, metadata).await {
        Ok(verified) if principal.subject() == Some(&verified.subject) => {
            principal.expire_in(verified.valid_for);
            let session_lifetime_ms = verified.valid_for.as_millis() as i64;
            return SaslAuthenticateResponse { session_lifetime_ms, ..Default::default() };
        }
        Ok(_) => "a connection cannot change its user".to_owned(),
        Err(failure) => failure,
    };
    principal.expire_in(Duration::ZERO);
    refuse(&failure).await
}

fn expect<R: paceline_wire::Request>(header: &RequestHeader, body: &Bytes) -> io::Result<R> {
    if header.api_key != R::KEY {
        return Err(io::Error::other(format!("the client sent {} before it logged in", header.api_key.name())));
    }
    decode_request(body, header.api_version).map_err(io::Error::other)
}
