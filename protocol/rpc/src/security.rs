//! Who may use the control and replication ports.
//!
//! Each cluster has an authority of its own, which certifies two roles. Both ends of a connection show a certificate.
//! It names a role rather than a host, so it stays good when a pod's address changes.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::Stream;

const RELOAD_INTERVAL: Duration = Duration::from_secs(2);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// What a member of the cluster is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Controller,
    Broker,
}

impl Role {
    /// The DNS name that stands for the role in a certificate. It is never looked up.
    pub fn certificate_name(self) -> &'static str {
        match self {
            Role::Controller => "controller.paceline",
            Role::Broker => "broker.paceline",
        }
    }

    pub(crate) fn of(certificate: &CertificateDer) -> Option<Role> {
        let parsed = ParsedCertificate::try_from(certificate).ok()?;
        [Role::Controller, Role::Broker].into_iter().find(|role| {
            ServerName::try_from(role.certificate_name())
                .is_ok_and(|name| rustls::client::verify_server_name(&parsed, &name).is_ok())
        })
    }
}

/// A certificate with its key and the authorities to trust, in PEM, as in a Kubernetes TLS Secret.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Credentials {
    /// `ca.crt`
    pub authorities: String,
    /// `tls.crt`
    pub certificate: String,
    /// `tls.key`
    pub key: String,
}

/// Why credentials cannot be used. It never quotes them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SecurityError(pub(crate) String);

impl From<rustls::Error> for SecurityError {
    fn from(error: rustls::Error) -> Self {
        Self(format!("the certificate and its key cannot be used: {error}"))
    }
}

impl From<paceline_protocol::mirror::Tls> for Credentials {
    fn from(tls: paceline_protocol::mirror::Tls) -> Self {
        Self { authorities: tls.authorities, certificate: tls.certificate, key: tls.key.0 }
    }
}

impl Credentials {
    /// Reads a mounted Secret. `ca.crt` may be missing where no peer is checked.
    pub fn read(folder: &Path) -> Result<Self, SecurityError> {
        let authorities = read(&folder.join("ca.crt")).unwrap_or_default();
        Ok(Self { authorities, certificate: read(&folder.join("tls.crt"))?, key: read(&folder.join("tls.key"))? })
    }

    /// Trusts the authorities in `file` instead.
    pub fn trusting(self, file: &Path) -> Result<Self, SecurityError> {
        Ok(Self { authorities: read(file)?, ..self })
    }

    /// Starts a thread that calls `apply` whenever what `read` gives has changed from `self`. Files that were caught
    /// half replaced fail to apply, and are read again.
    pub fn follow<R, A>(mut self, what: String, read: R, apply: A)
    where
        R: Fn() -> Result<Self, SecurityError> + Send + 'static,
        A: Fn(&Self) -> Result<(), SecurityError> + Send + 'static,
    {
        let mut last_error = None;
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(RELOAD_INTERVAL);
                let reloaded = read().and_then(|fresh| {
                    if fresh != self {
                        apply(&fresh)?;
                        self = fresh;
                        tracing::info!("reloaded the certificate of {what}");
                    }
                    Ok(())
                });
                if let Err(error) = &reloaded
                    && last_error.as_ref() != Some(error)
                {
                    tracing::warn!("keeping the old certificate of {what}: {error}");
                }
                last_error = reloaded.err();
            }
        });
    }

    fn chain_and_key(&self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), SecurityError> {
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes());
        let key = key.map_err(|_| SecurityError("tls.key holds no private key in PEM".to_owned()))?;
        Ok((certificates("tls.crt", &self.certificate)?, key))
    }

    fn roots(&self) -> Result<Arc<RootCertStore>, SecurityError> {
        let mut roots = RootCertStore::empty();
        for authority in certificates("ca.crt", &self.authorities)? {
            roots.add(authority)?;
        }
        Ok(Arc::new(roots))
    }

    /// What certifies a server outside the cluster: `authorities`, or without any the public ones.
    pub fn outside_roots(&self) -> Result<Vec<CertificateDer<'static>>, SecurityError> {
        if self.authorities.is_empty() {
            return Ok(webpki_root_certs::TLS_SERVER_ROOT_CERTS.to_vec());
        }
        certificates("ca.crt", &self.authorities)
    }

    /// For a client of another cluster, which shows the certificate if there is one.
    pub fn outside_connector(&self) -> Result<TlsConnector, SecurityError> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.outside_roots()?);
        let builder = ClientConfig::builder_with_provider(crypto_provider()).with_safe_default_protocol_versions()?;
        let builder = builder.with_root_certificates(roots);
        if self.certificate.is_empty() && self.key.is_empty() {
            return Ok(Arc::new(builder.with_no_client_auth()).into());
        }
        let (chain, key) = self.chain_and_key()?;
        Ok(Arc::new(builder.with_client_auth_cert(chain, key)?).into())
    }

    /// Starts TLS with `host`, which is outside the cluster.
    pub async fn connect_outside(&self, host: &str, tcp: TcpStream) -> io::Result<Stream> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let tls = self.outside_connector().map_err(io::Error::other)?.connect(name, tcp).await?;
        Ok(Stream::Tls(Box::new(tls.into())))
    }

    /// For a server, which with `mutual` admits only clients that the authorities certify.
    pub fn server_config(&self, mutual: bool) -> Result<ServerConfig, SecurityError> {
        let provider = crypto_provider();
        let verifier = if mutual {
            let builder = WebPkiClientVerifier::builder_with_provider(self.roots()?, provider.clone());
            builder.build().map_err(|error| SecurityError(format!("ca.crt cannot be used: {error}")))?
        } else {
            WebPkiClientVerifier::no_client_auth()
        };
        let (chain, key) = self.chain_and_key()?;
        let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let mut config = builder.with_client_cert_verifier(verifier).with_single_cert(chain, key)?;
        config.send_tls13_tickets = 0;
        Ok(config)
    }

    fn client_config(&self) -> Result<ClientConfig, SecurityError> {
        let (chain, key) = self.chain_and_key()?;
        let builder = ClientConfig::builder_with_provider(crypto_provider());
        let builder = builder.with_protocol_versions(&[&rustls::version::TLS13])?;
        Ok(builder.with_root_certificates(self.roots()?).with_client_auth_cert(chain, key)?)
    }
}

/// What all TLS of the process uses.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere without CMake")]
pub fn crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn read(path: &Path) -> Result<String, SecurityError> {
    std::fs::read_to_string(path).map_err(|error| SecurityError(format!("cannot read {}: {error}", path.display())))
}

fn certificates(name: &str, pem: &str) -> Result<Vec<CertificateDer<'static>>, SecurityError> {
    let parsed = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>().ok();
    parsed.filter(|all| !all.is_empty()).ok_or_else(|| SecurityError(format!("{name} holds no certificate in PEM")))
}

/// How this process proves and checks membership. The default has no credentials, and trusts everyone.
/// Clones share their credentials.
#[derive(Clone, Default)]
pub struct Security {
    tls: Option<Arc<ArcSwap<Tls>>>,
    encrypt_replication: bool,
}

struct Tls {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

impl Tls {
    fn new(credentials: &Credentials) -> Result<Arc<Self>, SecurityError> {
        let acceptor = Arc::new(credentials.server_config(true)?).into();
        Ok(Arc::new(Self { acceptor, connector: Arc::new(credentials.client_config()?).into() }))
    }
}

impl Security {
    /// Mutual TLS on the control port, and on the replication port at least for the handshake.
    pub fn mutual(credentials: &Credentials) -> Result<Self, SecurityError> {
        Ok(Self { tls: Some(Arc::new(ArcSwap::new(Tls::new(credentials)?))), encrypt_replication: false })
    }

    /// As [`Self::mutual`], with the files of a mounted Secret, which are read again when they change.
    pub fn from_folder(folder: PathBuf) -> Result<Self, SecurityError> {
        let credentials = Credentials::read(&folder)?;
        let security = Self::mutual(&credentials)?;
        let renewed = security.clone();
        let read = move || Credentials::read(&folder);
        credentials.follow("this member of the cluster".to_owned(), read, move |fresh| renewed.renew(fresh));
        Ok(security)
    }

    /// Keeps replication inside TLS after the handshake. One end's wish is enough, so a roll can change it.
    #[must_use]
    pub fn encrypting_replication(self, encrypt_replication: bool) -> Self {
        Self { encrypt_replication, ..self }
    }

    /// Uses these credentials for new connections, and leaves open ones alone. On an error the old ones stay.
    pub fn renew(&self, credentials: &Credentials) -> Result<(), SecurityError> {
        let tls = self.tls.as_ref().ok_or_else(|| SecurityError("this process runs without TLS".to_owned()))?;
        tls.store(Tls::new(credentials)?);
        Ok(())
    }

    pub(crate) async fn accept_control(&self, tcp: TcpStream) -> io::Result<Stream> {
        let Some(tls) = &self.tls else { return Ok(Stream::Plain(tcp)) };
        let accept = tls.load().acceptor.accept(tcp);
        Ok(Stream::Tls(Box::new(timeout(HANDSHAKE_TIMEOUT, accept).await??.into())))
    }

    pub(crate) async fn connect_control(&self, tcp: TcpStream) -> io::Result<Stream> {
        let Some(tls) = &self.tls else { return Ok(Stream::Plain(tcp)) };
        let name = ServerName::try_from(Role::Broker.certificate_name()).map_err(io::Error::other)?;
        let connect = tls.load().connector.connect(name, tcp);
        Ok(Stream::Tls(Box::new(timeout(HANDSHAKE_TIMEOUT, connect).await??.into())))
    }

    /// Admits a connection to the replication port if it comes from one of the cluster's brokers. This takes up to
    /// ten seconds, so run it apart from the accept loop. Without credentials it exchanges no bytes.
    pub async fn accept_replication(&self, tcp: TcpStream) -> io::Result<Stream> {
        let stream = self.accept_control(tcp).await?;
        if !stream.peer().may_act_as(Role::Broker) {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the peer's certificate is not a broker's"));
        }
        let Stream::Tls(mut tls) = stream else { return Ok(stream) };
        let settle = async {
            let encrypt = tls.read_u8().await? != 0 || self.encrypt_replication;
            tls.write_u8(encrypt.into()).await?;
            tls.flush().await?;
            if encrypt {
                return Ok(Stream::Tls(tls));
            }
            // The follower's first plain byte shows that it has left TLS, whose reader would swallow ours.
            let mut tcp = leave(*tls);
            tcp.read_u8().await?;
            Ok(Stream::Plain(tcp))
        };
        timeout(HANDSHAKE_TIMEOUT, settle).await?
    }

    /// The other end of [`Self::accept_replication`].
    pub async fn connect_replication(&self, tcp: TcpStream) -> io::Result<Stream> {
        let stream = self.connect_control(tcp).await?;
        let Stream::Tls(mut tls) = stream else { return Ok(stream) };
        let settle = async {
            tls.write_u8(self.encrypt_replication.into()).await?;
            tls.flush().await?;
            if tls.read_u8().await? != 0 || self.encrypt_replication {
                return Ok(Stream::Tls(tls));
            }
            let mut tcp = leave(*tls);
            tcp.write_u8(0).await?;
            Ok(Stream::Plain(tcp))
        };
        timeout(HANDSHAKE_TIMEOUT, settle).await?
    }
}

fn leave(tls: tokio_rustls::TlsStream<TcpStream>) -> TcpStream {
    match tls {
        tokio_rustls::TlsStream::Client(client) => client.into_inner().0,
        tokio_rustls::TlsStream::Server(server) => server.into_inner().0,
    }
}
