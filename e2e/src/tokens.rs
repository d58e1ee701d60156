//! An issuer of JWTs, and the clients that log in with them.

use std::process::Command;
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use paceline_wire::{SaslAuthenticateRequest, SaslHandshakeRequest};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair};
use serde_json::{Value, json};

use crate::{Connection, binary, installed, java};

/// One signing key.
pub struct TokenIssuer {
    id: String,
    key: EcdsaKeyPair,
}

pub fn unix_seconds() -> i64 {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs() as i64
}

impl TokenIssuer {
    pub fn new(key_id: &str) -> Self {
        let stored = EcdsaKeyPair::generate_pkcs8(&ES256, &SystemRandom::new()).unwrap();
        Self {
            id: key_id.to_owned(),
            key: EcdsaKeyPair::from_pkcs8(&ES256, stored.as_ref(), &SystemRandom::new()).unwrap(),
        }
    }

    /// As a JSON Web Key.
    pub fn public_key(&self) -> Value {
        let (x, y) = self.key.public_key().as_ref()[1..].split_at(32);
        json!({"kty": "EC", "crv": "P-256", "kid": self.id, "x": URL_SAFE_NO_PAD.encode(x), "y": URL_SAFE_NO_PAD.encode(y)})
    }

    pub fn sign(&self, claims: &Value) -> String {
        let parts = [&json!({"alg": "ES256", "kid": self.id}), claims];
        let message = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature = self.key.sign(&SystemRandom::new(), message.as_bytes()).unwrap();
        format!("{message}.{}", URL_SAFE_NO_PAD.encode(signature))
    }
}

impl Connection {
    /// Logs in, or logs in again. Gives the session's lifetime in milliseconds, or the broker's message.
    pub fn log_in_with_token(&mut self, token: &str) -> Result<i64, String> {
        assert!(self.call(1, &SaslHandshakeRequest { mechanism: "OAUTHBEARER".into() }).error_code.is_ok());
        let auth_bytes = format!("n,,\x01auth=Bearer {token}\x01\x01").into();
        let response = self.call(2, &SaslAuthenticateRequest { auth_bytes });
        response.error_message.map_or(Ok(response.session_lifetime_ms), |message| Err(message.to_string()))
    }
}

/// For each client, its name and a program that writes that name to `topic` ten times a second, and ends at an error.
pub fn token_writers(bootstrap: &str, topic: &str, token_file: &str, ca_file: &str) -> [(&'static str, Command); 3] {
    let programs = [
        ("java", java("java-4", "TokenWriter")),
        ("franz-go", Command::new(installed("go-token-writer"))),
        ("librdkafka", Command::new(binary().with_file_name("token-writer"))),
    ];
    programs.map(|(name, mut command)| {
        command.args([bootstrap, topic, token_file, ca_file]);
        (name, command)
    })
}
