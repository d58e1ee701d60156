//! The server's side of SCRAM (RFC 5802) and PLAIN (RFC 4616).

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use paceline_protocol::metadata::Metadata;
use paceline_protocol::users::{Credential, Mechanism, Password};
use paceline_rpc::scram;
use uuid::Uuid;

use super::Principal;

pub(super) const MECHANISMS: [&str; 3] = [Mechanism::Sha256.name(), Mechanism::Sha512.name(), "PLAIN"];

/// Stands in for the password of a user that does not exist, who then fails just as a wrong password does.
/// Its challenge is like that of a `BrokerUser`. A credential that a client has created has that client's kind of salt.
static DECOY: LazyLock<Password> = LazyLock::new(|| scram::derive(Uuid::new_v4().as_bytes(), &[]));

/// Why a login failed. The client is told, so it does not say whether the user exists.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Failure {
    #[error("the SASL message is malformed")]
    Malformed,
    #[error("wrong user name or password for {0:?}")]
    Credentials(String),
    #[error("a user cannot act as another")]
    Impersonation,
}

pub(super) enum Step {
    Challenge(String),
    Done(String, Principal),
}

pub(super) enum Exchange {
    Plain,
    Scram(Mechanism),
    Challenged(Box<Challenged>),
}

pub(super) struct Challenged {
    mechanism: Mechanism,
    name: String,
    credentials: Vec<Credential>,
    /// What the client's last message must start with.
    binding: String,
    client_nonce: String,
    nonce: String,
    transcript: String,
}

impl Exchange {
    pub fn new(mechanism: &str) -> Option<Self> {
        match mechanism {
            "PLAIN" => Some(Self::Plain),
            _ => Mechanism::ALL.into_iter().find(|scram| scram.name() == mechanism).map(Self::Scram),
        }
    }

    pub fn step(&mut self, token: &[u8], metadata: &Metadata) -> Result<Step, Failure> {
        let token = str::from_utf8(token).map_err(|_| Failure::Malformed)?;
        match self {
            Self::Plain => plain(token, metadata),
            Self::Scram(mechanism) => {
                let (challenged, reply) =
                    Challenged::new(*mechanism, token, metadata, &Uuid::new_v4().simple().to_string())?;
                *self = Self::Challenged(Box::new(challenged));
                Ok(Step::Challenge(reply))
            }
            Self::Challenged(challenged) => challenged.finish(token),
        }
    }
}

/// At least one. They all have the same salt.
fn credentials_of(name: &str, mechanism: Mechanism, metadata: &Metadata) -> Vec<Credential> {
    let mut accepted = Vec::from_iter(metadata.accepted_credentials(name, mechanism));
    if accepted.is_empty() {
        let salt = scram::salt(format!("{}{name}", metadata.cluster.id).as_bytes());
        accepted.push(Credential { salt, ..DECOY.credential(mechanism) });
    }
    accepted
}

fn refuse(name: &str) -> Failure {
    Failure::Credentials(name.chars().take(64).collect())
}

fn plain(token: &str, metadata: &Metadata) -> Result<Step, Failure> {
    let [acting_as, name, guess] = token.split('\0').collect::<Vec<_>>()[..] else { return Err(Failure::Malformed) };
    if !acting_as.is_empty() && acting_as != name {
        return Err(Failure::Impersonation);
    }
    let known = Mechanism::ALL.into_iter().find(|&mechanism| metadata.credential(name, mechanism).is_some());
    let mechanism = known.unwrap_or(Mechanism::Sha256);
    let mut accepted = credentials_of(name, mechanism, metadata).into_iter();
    let credential =
        accepted.find(|it| scram::is_password(mechanism, it, guess.as_bytes())).ok_or_else(|| refuse(name))?;
    Ok(Step::Done(String::new(), Principal::by_password(name, mechanism, &credential)))
}

impl Challenged {
    /// Reads `n,[a=NAME],n=NAME,r=NONCE[,EXTENSIONS]`.
    fn new(
        mechanism: Mechanism,
        first: &str,
        metadata: &Metadata,
        server_nonce: &str,
    ) -> Result<(Self, String), Failure> {
        let ["n" | "y", acting_as, bare] = first.splitn(3, ',').collect::<Vec<_>>()[..] else {
            return Err(Failure::Malformed);
        };
        let mut attributes = bare.split(',');
        let mut next = |prefix| attributes.next().and_then(|item| item.strip_prefix(prefix)).ok_or(Failure::Malformed);
        let (escaped_name, client_nonce) = (next("n=")?, next("r=")?);
        if !acting_as.is_empty() && acting_as.strip_prefix("a=") != Some(escaped_name) {
            return Err(Failure::Impersonation);
        }
        let name = escaped_name.replace("=2C", ",").replace("=3D", "=");
        let credentials = credentials_of(&name, mechanism, metadata);
        let credential = credentials.first().ok_or_else(|| refuse(&name))?;
        let nonce = format!("{client_nonce}{server_nonce}");
        let reply = format!("r={nonce},s={},i={}", STANDARD.encode(&credential.salt), credential.iterations);
        let binding = format!("c={},r=", STANDARD.encode(&first[..first.len() - bare.len()]));
        let (client_nonce, transcript) = (client_nonce.to_owned(), format!("{bare},{reply}"));
        Ok((Self { mechanism, name, credentials, binding, client_nonce, nonce, transcript }, reply))
    }

    /// Reads `c=BINDING,r=NONCE[,EXTENSIONS],p=PROOF`.
    fn finish(&self, last: &str) -> Result<Step, Failure> {
        let (unproven, proof) = last.rsplit_once(",p=").ok_or(Failure::Malformed)?;
        let nonce = unproven.strip_prefix(&self.binding).and_then(|rest| rest.split(',').next());
        // librdkafka before 2.6.1 puts its own part in front once more.
        let repeated = nonce.and_then(|nonce| nonce.strip_prefix(&self.client_nonce));
        if ![nonce, repeated].contains(&Some(&self.nonce)) {
            return Err(Failure::Malformed);
        }
        let proof = STANDARD.decode(proof).map_err(|_| Failure::Malformed)?;
        let transcript = format!("{},{unproven}", self.transcript);
        let verify = |keys| scram::verify(self.mechanism, keys, transcript.as_bytes(), &proof);
        let proven = self.credentials.iter().find_map(|credential| Some((credential, verify(&credential.keys)?)));
        let (credential, signature) = proven.ok_or_else(|| refuse(&self.name))?;
        let reply = format!("v={}", STANDARD.encode(signature));
        Ok(Step::Done(reply, Principal::by_password(&self.name, self.mechanism, credential)))
    }
}

#[cfg(test)]
mod tests {
    use paceline_protocol::users::User;

    use super::*;

    // The example of RFC 7677.
    const FIRST: &str = "n,,n=user,r=rOprNGfwEbeRWgbNEkqO";
    const SERVER_NONCE: &str = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const LAST: &str =
        "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";

    fn metadata() -> Metadata {
        let password = scram::derive_with_salt(b"pencil", &STANDARD.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap());
        let mut metadata = Metadata::default();
        metadata.users.insert("user".to_owned(), User { password: Some(password), ..User::default() }.into());
        metadata
    }

    #[test]
    fn standard_example_logs_in_but_cannot_be_replayed() {
        let (challenged, _) = Challenged::new(Mechanism::Sha256, FIRST, &metadata(), SERVER_NONCE).unwrap();
        let Ok(Step::Done(reply, principal)) = challenged.finish(LAST) else { panic!("refused") };
        assert_eq!((&*reply, &*principal.name), ("v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=", "user"));
        let (later, _) = Challenged::new(Mechanism::Sha256, FIRST, &metadata(), "another").unwrap();
        assert!(later.finish(LAST).is_err());
    }

    #[test]
    fn unknown_user_fails_as_a_wrong_password_does() {
        let challenge = || Challenged::new(Mechanism::Sha256, FIRST, &Metadata::default(), SERVER_NONCE).unwrap();
        assert_eq!(challenge().1, challenge().1);
        assert_eq!(challenge().0.finish(LAST).err(), Some(refuse("user")));
        assert_eq!(plain("\0user\0pen", &metadata()).err(), Some(refuse("user")));
        assert_eq!(plain("admin\0user\0pencil", &metadata()).err(), Some(Failure::Impersonation));
        assert!(plain("\0user\0pencil", &metadata()).is_ok());
    }

    #[test]
    fn no_altered_message_logs_in() {
        let (metadata, mut random) = (metadata(), fastrand::Rng::with_seed(7));
        for _ in 0..5000 {
            let mut messages = [FIRST.to_owned(), LAST.to_owned()];
            let altered = &mut messages[random.usize(..2)];
            let start = random.usize(..altered.len());
            let end = random.usize(start..=altered.len().min(start + 8));
            altered.replace_range(start..end, random.choice(["", ",", "=", "é", ",p=", "\0", "x"]).unwrap());
            let login = Challenged::new(Mechanism::Sha256, &messages[0], &metadata, SERVER_NONCE)
                .and_then(|(challenged, _)| challenged.finish(&messages[1]));
            assert_eq!(login.is_ok(), messages == [FIRST, LAST], "{messages:?}");
        }
    }
}
