//! A cluster with credentials and one listener of each kind.

use std::fs::{self, File};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use paceline_e2e::{Client, Connection, Ports, Run, http_get, paceline, run_with_input, wait_for, wait_until};
use paceline_protocol::admin;
use paceline_protocol::metadata::Endpoint;
use paceline_protocol::users::{Acl, Operation, ResourceType, User};
use paceline_rpc::{AdminClient, Credentials, Role, scram};
use paceline_wire::{SaslAuthenticateRequest, SaslHandshakeRequest};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use ring::{digest, hmac, pbkdf2};
use tempfile::TempDir;
use tokio::runtime::Runtime;

pub const PASSWORD: &str = "correct horse, battery=staple";

/// A broker's ports, as offsets from its first.
#[derive(Clone, Copy)]
pub enum Port {
    Open,
    /// SCRAM without TLS, which a bare [`Connection`] can speak.
    Scram,
    /// TLS with SCRAM or PLAIN.
    Secure,
    Certificate,
    Control,
    Replication,
    Metrics,
    /// OAUTHBEARER without TLS.
    Token,
    SecureToken,
}

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn issue(&self, common_name: &str, hosts: &[&str]) -> Credentials {
        let mut parameters = CertificateParams::new(Vec::from_iter(hosts.iter().map(|&host| host.into()))).unwrap();
        parameters.distinguished_name.push(DnType::CommonName, common_name);
        let key = KeyPair::generate().unwrap();
        let certificate = parameters.signed_by(&key, &self.0).unwrap().pem();
        Credentials { authorities: self.0.pem(), certificate, key: key.serialize_pem() }
    }

    pub fn member(&self, role: Role) -> Credentials {
        self.issue("member", &[role.certificate_name()])
    }

    pub fn server(&self) -> Credentials {
        self.issue("server", &["localhost"])
    }
}

pub fn acl(resource: ResourceType, name: &str, operation: Operation) -> Acl {
    let (name, prefix) = name.strip_suffix('…').map_or((name, false), |prefix| (prefix, true));
    Acl { resource, name: name.into(), prefix, operations: vec![operation] }
}

/// One that logs in with [`PASSWORD`].
pub fn user(acls: Vec<Acl>) -> User {
    User { password: Some(scram::derive(PASSWORD.as_bytes(), b"seed")), acls, ..User::default() }
}

pub struct Secured {
    pub authority: Authority,
    pub runtime: Runtime,
    brokers: u16,
    ports: Ports,
    root: TempDir,
    /// The brokers by ID, then the controller.
    children: Vec<Child>,
}

impl Secured {
    /// Broker 0 asks for encrypted replication, so a cluster of three has links of both kinds.
    pub fn start(brokers: u16) -> Self {
        let (authority, root) = (Authority::new("first"), tempfile::tempdir().unwrap());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let mut cluster = Self { authority, runtime, brokers, ports: Ports::reserve(), root, children: Vec::new() };
        cluster.mount("broker", &cluster.authority.member(Role::Broker));
        cluster.mount("controller", &cluster.authority.member(Role::Controller));
        cluster.mount("server", &cluster.authority.server());
        cluster.children = (0..=brokers).map(|index| cluster.spawn(index)).collect();
        (0..brokers).for_each(|broker| cluster.wait_ready(broker));
        cluster
    }

    fn spawn(&self, index: u16) -> Child {
        let port = |kind| self.endpoint(index, kind).port;
        let line = if index == self.brokers {
            let brokers = (0..index).map(|id| format!("--broker={id}={}", self.endpoint(id, Port::Control)));
            format!(
                "controller --data-dir=state --credentials=controller --admin-port={} --metrics-port={} {} \
                 --set=auto.create.topics.enable=true --set=group.initial.rebalance.delay.ms=0",
                port(Port::Control),
                port(Port::Metrics),
                Vec::from_iter(brokers).join(" "),
            )
        } else {
            fs::create_dir_all(self.path(&format!("volume-{index}"))).unwrap();
            format!(
                "broker --id={index} --volume=volume-{index} --bind=127.0.0.1 --advertise=localhost \
                 --peer-host=127.0.0.1 --credentials=broker --listener=open={} --listener=scram={},auth=scram \
                 --listener=secure={},tls=server,auth=plain --listener=mutual={},tls=server,auth=certificate \
                 --listener=token={},auth=oauth --listener=apps={},tls=server,auth=oauth \
                 --control-port={} --replication-port={} --metrics-port={} {}",
                port(Port::Open),
                port(Port::Scram),
                port(Port::Secure),
                port(Port::Certificate),
                port(Port::Token),
                port(Port::SecureToken),
                port(Port::Control),
                port(Port::Replication),
                port(Port::Metrics),
                if index == 0 { "--encrypt-replication" } else { "" },
            )
        };
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        paceline(&Vec::from_iter(line.split_whitespace())).current_dir(&self.root).stderr(log).spawn().unwrap()
    }

    fn wait_ready(&self, broker: u16) {
        let address = self.address(broker, Port::Metrics);
        wait_until("a ready broker", || matches!(http_get(&address, "/readyz"), Ok((200, _))));
    }

    /// Kills a broker, so that every connection to it must be made anew.
    pub fn restart(&mut self, broker: u16) {
        let old = &mut self.children[usize::from(broker)];
        old.kill().and_then(|()| old.wait()).unwrap();
        self.children[usize::from(broker)] = self.spawn(broker);
        self.wait_ready(broker);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    /// Writes the files of a Secret.
    pub fn mount(&self, name: &str, credentials: &Credentials) -> PathBuf {
        let folder = self.path(name);
        fs::create_dir_all(&folder).unwrap();
        let Credentials { authorities, certificate, key } = credentials;
        for (file, pem) in [("tls.crt", certificate), ("tls.key", key), ("ca.crt", authorities)] {
            fs::write(folder.join(file), pem).unwrap();
        }
        folder
    }

    pub fn endpoint(&self, broker: u16, port: Port) -> Endpoint {
        Endpoint { host: "127.0.0.1".into(), port: self.ports.first + broker * 10 + port as u16 }
    }

    pub fn address(&self, broker: u16, port: Port) -> String {
        self.endpoint(broker, port).to_string()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    /// librdkafka on the listener that checks nothing.
    pub fn open_client(&self) -> Client {
        Client::new(&self.address(0, Port::Open)).with("broker.address.family", "v4")
    }

    pub fn command(&self, command: admin::Command) {
        self.try_command(command).unwrap();
    }

    pub fn try_command(&self, command: admin::Command) -> admin::Answer {
        self.runtime.block_on(async {
            let client = AdminClient::connect(&self.endpoint(self.brokers, Port::Control)).await.unwrap();
            client.command(command).await
        })
    }

    pub fn declare(&self, name: &str, user: User) {
        self.command(admin::Command::DeclareUser { name: name.into(), user: user.into() });
    }

    /// kcat on one of broker 0's listeners, trusting the `ca.crt` in `trust`.
    pub fn kcat(&self, port: Port, trust: &Path, settings: &[String], arguments: &str, input: &str) -> Run {
        let mut command = Command::new("kcat");
        command.args(["-b", &format!("localhost:{}", self.endpoint(0, port).port), "-X", "broker.address.family=v4"]);
        command.arg("-X").arg(format!("ssl.ca.location={}", trust.join("ca.crt").display()));
        command.args(settings.iter().flat_map(|setting| ["-X", setting])).args(arguments.split(' '));
        run_with_input(&mut command, input)
    }

    /// A bare connection to broker 0 as this user, once the broker knows it.
    pub fn log_in(&self, name: &str) -> Connection {
        wait_for(&format!("a login as {name}"), || {
            let mut connection = Connection::open(&self.address(0, Port::Scram)).unwrap();
            scram_login(&mut connection, name, PASSWORD).map(|()| connection)
        })
    }
}

/// The client's side of SCRAM-SHA-256.
pub fn scram_login(connection: &mut Connection, name: &str, password: &str) -> Result<(), String> {
    assert!(connection.call(1, &SaslHandshakeRequest { mechanism: "SCRAM-SHA-256".into() }).error_code.is_ok());
    let mut say = |text: String| {
        let response = connection.call(2, &SaslAuthenticateRequest { auth_bytes: text.into() });
        let reply = String::from_utf8(response.auth_bytes.to_vec()).unwrap();
        if response.error_code.is_ok() { Ok(reply) } else { Err(format!("{response:?}")) }
    };
    let first = format!("n={name},r=nonce");
    let challenge = say(format!("n,,{first}"))?;
    let [nonce, salt, rounds] = Vec::from_iter(challenge.split(',').map(|item| &item[2..]))[..] else { panic!() };
    let (mut salted, rounds): (_, NonZeroU32) = ([0; 32], rounds.parse().unwrap());
    pbkdf2::derive(
        pbkdf2::PBKDF2_HMAC_SHA256,
        rounds,
        &STANDARD.decode(salt).unwrap(),
        password.as_bytes(),
        &mut salted,
    );
    let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes());
    let (client_key, last) = (sign(&salted, "Client Key"), format!("c=biws,r={nonce}"));
    let signature =
        sign(digest::digest(&digest::SHA256, client_key.as_ref()).as_ref(), &format!("{first},{challenge},{last}"));
    let proof =
        Vec::from_iter(client_key.as_ref().iter().zip(signature.as_ref()).map(|(key, signature)| key ^ signature));
    say(format!("{last},p={}", STANDARD.encode(proof))).map(drop)
}

impl Drop for Secured {
    fn drop(&mut self) {
        for child in &mut self.children {
            let _ = child.kill().and_then(|()| child.wait());
        }
        let log = self.log();
        if std::thread::panicking() {
            let lines = Vec::from_iter(log.lines());
            eprintln!("--- the cluster's log\n{}", lines[lines.len().saturating_sub(80)..].join("\n"));
        } else {
            assert!(!log.contains("panicked at") && !log.contains(PASSWORD) && !log.contains("PRIVATE KEY"), "{log}");
        }
    }
}
