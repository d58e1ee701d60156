//! What all gRPC services share: sealing, timeouts, and the set-up of connections.

use std::error::Error;
use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use paceline_protocol::encoding::EncodingError;
use paceline_protocol::encoding::kinds::CONTROL_MESSAGE as MESSAGE;
use paceline_protocol::metadata::Endpoint;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{self, Runtime};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tonic::transport::Channel;

use crate::{Security, Stream};

pub(crate) mod proto {
    include!(concat!(env!("OUT_DIR"), "/paceline.v1.rs"));
}

use proto::Sealed;

/// The largest message, as sealed and so compressed.
pub(crate) const MAX_MESSAGE_BYTES: usize = 128 << 20;
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// Decoding more than this would keep a thread from the heartbeats that it also serves.
const INLINE_BYTES: usize = 4096;
const WINDOW_BYTES: u32 = 4 << 20;
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_HANDSHAKES: usize = 256;
const MAX_CALLS_PER_CONNECTION: u32 = 1024;

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RpcError {
    /// The host is up, and no process listens on the port.
    #[error("connection refused")]
    Refused,
    #[error("no answer in time")]
    TimedOut,
    #[error("{0}")]
    Failed(String),
}

impl RpcError {
    /// Only the innermost cause, as the layers of the transport each add a vague one of their own.
    pub(crate) fn caused_by(error: &(dyn Error + 'static)) -> Self {
        let root = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
        match (root.downcast_ref::<io::Error>().map(io::Error::kind), root.downcast_ref::<tonic::Status>()) {
            (Some(io::ErrorKind::ConnectionRefused), _) => Self::Refused,
            (Some(io::ErrorKind::TimedOut), _) => Self::TimedOut,
            (_, Some(status)) => Self::Failed(status.message().to_owned()),
            _ => Self::Failed(root.to_string()),
        }
    }
}

macro_rules! causes {
    ($($cause:ty),+) => {$(
        impl From<$cause> for RpcError {
            fn from(error: $cause) -> Self {
                Self::caused_by(&error)
            }
        }
    )+};
}

causes!(io::Error, tonic::Status, tonic::transport::Error, EncodingError);

impl From<tokio::time::error::Elapsed> for RpcError {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self::TimedOut
    }
}

impl From<RpcError> for tonic::Status {
    fn from(error: RpcError) -> Self {
        Self::invalid_argument(error.to_string())
    }
}

/// Runs `work` on a pool of its own. That of a broker's network runtime starts work only several times a second.
pub async fn run_aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    static POOL: LazyLock<io::Result<Runtime>> = LazyLock::new(|| runtime::Builder::new_current_thread().build());
    Ok(POOL.as_ref().map_err(io::Error::other)?.spawn_blocking(work).await?)
}

/// A value that may be `large` is sealed on another thread.
pub(crate) async fn seal<T: Serialize + Send + 'static>(value: T, large: bool) -> Result<Sealed, RpcError> {
    let sealed =
        if large { run_aside(move || MESSAGE.seal_message(&value)).await? } else { MESSAGE.seal_message(&value) };
    Ok(Sealed { value: sealed?.into() })
}

pub(crate) async fn unseal<T: DeserializeOwned + Send + 'static>(sealed: Sealed) -> Result<T, RpcError> {
    if sealed.value.len() <= INLINE_BYTES {
        return Ok(MESSAGE.unseal(&sealed.value)?);
    }
    Ok(run_aside(move || MESSAGE.unseal(&sealed.value)).await??)
}

pub(crate) async fn connect(endpoint: &Endpoint) -> io::Result<TcpStream> {
    let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect((endpoint.host.as_str(), endpoint.port))).await??;
    stream.set_nodelay(true)?;
    // On loopback, dialing a free port in the ephemeral range can connect a socket to itself.
    if stream.local_addr()? == stream.peer_addr()? {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    Ok(stream)
}

/// The settings of a client's connection. Its address is never used, as every caller brings its own connector.
pub(crate) fn client() -> tonic::transport::Endpoint {
    tonic::transport::Endpoint::from_static("http://paceline")
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
}

/// A channel that lives and dies with `stream`.
pub(crate) async fn channel_over<S>(stream: S) -> Result<Channel, RpcError>
where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let mut stream = Some(TokioIo::new(stream));
    let once = tower::service_fn(move |_| {
        std::future::ready(stream.take().ok_or_else(|| io::Error::other("the connection was closed")))
    });
    Ok(client().connect_with_connector(once).await?)
}

/// The settings of a server's connections.
pub(crate) fn server() -> http2::Builder<TokioExecutor> {
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder
        .timer(TokioTimer::new())
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT);
    builder
}

/// Outlasts errors, such as a shortage of file descriptors, that would otherwise end a server.
pub(crate) async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) if stream.set_nodelay(true).is_ok() => return stream,
            Ok(_) => {}
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }
    }
}

/// The connections that `security` admits. Handshakes run side by side, and when there are too many the oldest is
/// dropped, so that outsiders who connect and say nothing cannot keep members out.
pub(crate) fn admitted(listener: TcpListener, security: Security) -> BoxStream<'static, Stream> {
    let state = (listener, Arc::new(security), JoinSet::new(), std::collections::VecDeque::new());
    let streams = futures::stream::unfold(state, |(listener, security, mut handshakes, mut order)| async move {
        loop {
            tokio::select! {
                biased;
                Some(ended) = handshakes.join_next() => match ended {
                    Ok(Ok(stream)) => return Some((stream, (listener, security, handshakes, order))),
                    Ok(Err(error)) => tracing::debug!("refused a connection to the control port: {error}"),
                    Err(_) => {}
                },
                tcp = accept(&listener) => {
                    let security = security.clone();
                    order.retain(|handshake: &tokio::task::AbortHandle| !handshake.is_finished());
                    order.push_back(handshakes.spawn(async move { security.accept_control(tcp).await }));
                    if order.len() > MAX_HANDSHAKES && let Some(oldest) = order.pop_front() {
                        oldest.abort();
                    }
                }
            }
        }
    });
    streams.boxed()
}
