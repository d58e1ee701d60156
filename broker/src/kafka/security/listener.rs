//! A port for clients, and what a connection to it must pass.

use std::io;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use paceline_protocol::metadata::Metadata;
use paceline_rpc::{Credentials, SecurityError, Stream};
use paceline_wire::{ApiVersionsRequest, ApiVersionsResponse};
use rustls::ServerConfig;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::login::Login;
use super::{PendingLogins, Principal};
use super::{sasl, token};

/// From the connection to the end of its login.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(10);

/// How a listener's clients prove who they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Authentication {
    None,
    Scram,
    /// SCRAM, or PLAIN.
    Plain,
    Certificate,
    OAuth,
}

/// A listener as the command line gives it: `NAME=PORT[,tls=DIR][,auth=scram|plain|certificate|oauth][,client-ca=FILE]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListenerSpec {
    pub name: String,
    pub port: u16,
    tls: Option<PathBuf>,
    authentication: Authentication,
    /// In place of the `ca.crt` in `tls`.
    client_authorities: Option<PathBuf>,
}

impl ListenerSpec {
    /// One that is open to all.
    pub fn plain(name: &str, port: u16) -> Self {
        Self { name: name.to_owned(), port, tls: None, authentication: Authentication::None, client_authorities: None }
    }

    fn credentials(&self) -> Option<Result<Credentials, SecurityError>> {
        let credentials = Credentials::read(self.tls.as_ref()?);
        Some(match &self.client_authorities {
            Some(file) => credentials.and_then(|credentials| credentials.trusting(file)),
            None => credentials,
        })
    }
}

impl FromStr for ListenerSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.split(',').map(|part| part.split_once('=').unwrap_or((part, "")));
        let (name, port) = parts.next().filter(|(name, _)| !name.is_empty()).ok_or("it must start with NAME=PORT")?;
        let mut spec = Self::plain(name, port.parse().map_err(|_| format!("{port:?} is not a port"))?);
        for part in parts {
            match part {
                ("tls", folder) if !folder.is_empty() => spec.tls = Some(folder.into()),
                ("client-ca", file) if !file.is_empty() => spec.client_authorities = Some(file.into()),
                ("auth", "scram") => spec.authentication = Authentication::Scram,
                ("auth", "plain") => spec.authentication = Authentication::Plain,
                ("auth", "certificate") => spec.authentication = Authentication::Certificate,
                ("auth", "oauth") => spec.authentication = Authentication::OAuth,
                (key, value) => {
                    let known = "tls=DIR, auth=scram, auth=plain, auth=certificate, auth=oauth and client-ca=FILE";
                    return Err(format!("unknown option {key}={value}; there are {known}"));
                }
            }
        }
        match (spec.authentication, &spec.tls, &spec.client_authorities) {
            (Authentication::Plain, None, _) => {
                Err("auth=plain sends passwords as they are, so it needs tls=DIR".into())
            }
            (Authentication::Certificate, None, _) => Err("auth=certificate needs tls=DIR".into()),
            (Authentication::Certificate, ..) | (.., None) => Ok(spec),
            _ => Err("client-ca has no effect without auth=certificate".into()),
        }
    }
}

/// A listener with its certificate loaded. Clones share it.
#[derive(Clone)]
pub struct Listener {
    pub name: Arc<str>,
    authentication: Authentication,
    tls: Option<Arc<ArcSwap<ServerConfig>>>,
}

impl Listener {
    /// Reads the certificate, now and whenever its files change.
    pub fn open(spec: &ListenerSpec) -> Result<Self, SecurityError> {
        let mut listener = Self { name: spec.name.as_str().into(), authentication: spec.authentication, tls: None };
        if let Some(credentials) = spec.credentials().transpose()? {
            let mutual = spec.authentication == Authentication::Certificate;
            let tls = Arc::new(ArcSwap::from_pointee(credentials.server_config(mutual)?));
            listener.tls = Some(tls.clone());
            let (what, spec) = (format!("listener {}", spec.name), spec.clone());
            let read = move || spec.credentials().transpose().map(Option::unwrap_or_default);
            credentials
                .follow(what, read, move |fresh| fresh.server_config(mutual).map(|fresh| tls.store(fresh.into())));
        }
        Ok(listener)
    }

    /// Takes a connection through its handshakes. There is no principal where everyone may do everything.
    pub async fn admit(
        &self,
        tcp: TcpStream,
        pending_logins: &PendingLogins,
        metadata: impl Fn() -> Arc<Metadata>,
        api_versions: impl Fn(i16, &ApiVersionsRequest) -> ApiVersionsResponse,
    ) -> io::Result<(Stream, Option<Principal>)> {
        if (self.authentication, self.tls.is_none()) == (Authentication::None, true) {
            return Ok((Stream::Plain(tcp), None));
        }
        // Boxed, or every connection would carry the room for a handshake for as long as it lives.
        let admission = Box::pin(async {
            let mut stream = match &self.tls {
                Some(tls) => Stream::Tls(Box::new(TlsAcceptor::from(tls.load_full()).accept(tcp).await?.into())),
                None => Stream::Plain(tcp),
            };
            let principal = match self.authentication {
                Authentication::None => None,
                Authentication::Certificate => {
                    let nameless = || io::Error::other("the client's certificate has no common name");
                    let (name, id) = stream.certified_user().ok_or_else(nameless)?;
                    Some(Principal::by_certificate(name, id))
                }
                Authentication::Scram | Authentication::Plain | Authentication::OAuth => {
                    let mut offered = match self.authentication {
                        Authentication::OAuth => vec![token::MECHANISM],
                        _ => sasl::MECHANISMS.to_vec(),
                    };
                    offered.retain(|name| *name != "PLAIN" || self.authentication == Authentication::Plain);
                    let login = Login::new(&mut stream, self.name.clone(), offered);
                    Some(login.run(&metadata, &api_versions).await?)
                }
            };
            Ok((stream, principal))
        });
        tokio::select! {
            admitted = tokio::time::timeout(ADMISSION_TIMEOUT, admission) => admitted?,
            () = pending_logins.displaced() => Err(io::Error::other("too many connections are waiting to log in")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unsafe_or_mistyped_listener_is_refused() {
        assert_eq!("plain=9092".parse(), Ok(ListenerSpec::plain("plain", 9092)));
        assert!("outside=9094,tls=/tls,auth=certificate,client-ca=/ca.crt".parse::<ListenerSpec>().is_ok());
        for (text, expected) in [
            ("a=9093,auth=plain", "needs tls"),
            ("a=9093,auth=certificate", "needs tls"),
            ("a=9093,tls=/tls,client-ca=/ca.crt", "no effect"),
            ("a=9093,auth=scarm", "unknown option auth=scarm"),
            ("a=93000", "not a port"),
        ] {
            assert!(text.parse::<ListenerSpec>().unwrap_err().contains(expected), "{text}");
        }
    }
}
