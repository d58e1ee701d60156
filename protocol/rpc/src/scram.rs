//! The keys of SCRAM (RFC 5802), which the operator derives and brokers check.

use std::num::NonZeroU32;

use bytes::Bytes;
use paceline_protocol::users::{Password, ScramKeys};
use ring::{digest, hmac, pbkdf2};

/// The least that Kafka's clients accept. Each login costs the client this much, and with PLAIN the broker.
pub const ITERATIONS: u32 = 4096;

/// The hash of a SCRAM mechanism.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hash {
    Sha256,
    Sha512,
}

/// What brokers need to check `password`. The same seed gives the same result, so a declaration can be repeated.
pub fn derive(password: &[u8], seed: &[u8]) -> Password {
    derive_with_salt(password, &salt(seed))
}

/// Anyone may ask for a user's salt, so all salts look alike, including those made up for users that do not exist.
pub fn salt(seed: &[u8]) -> Bytes {
    Hash::Sha256.digest(seed).slice(..16)
}

/// As [`derive()`], with the salt as it is.
pub fn derive_with_salt(password: &[u8], salt: &[u8]) -> Password {
    let keys = |hash: Hash| hash.derive(password, salt, ITERATIONS);
    let (sha256, sha512) = (keys(Hash::Sha256), keys(Hash::Sha512));
    Password { salt: Bytes::copy_from_slice(salt), iterations: ITERATIONS, sha256, sha512 }
}

/// Whether `guess` is the password. It takes about a millisecond.
pub fn is_password(password: &Password, guess: &[u8]) -> bool {
    same(&Hash::Sha256.derive(guess, &password.salt, password.iterations).stored, &password.sha256.stored)
}

impl Hash {
    /// Checks a client's proof of `transcript`, and gives the signature by which the server proves itself in turn.
    pub fn verify(self, password: &Password, transcript: &[u8], proof: &[u8]) -> Option<Bytes> {
        let keys = if self == Hash::Sha256 { &password.sha256 } else { &password.sha512 };
        let signature = self.sign(&keys.stored, transcript);
        let client_key: Vec<u8> = proof.iter().zip(&signature).map(|(proof, signature)| proof ^ signature).collect();
        let proven = proof.len() == signature.len() && same(&self.digest(&client_key), &keys.stored);
        proven.then(|| self.sign(&keys.server, transcript))
    }

    fn sign(self, key: &[u8], message: &[u8]) -> Bytes {
        Bytes::copy_from_slice(hmac::sign(&hmac::Key::new(self.hmac(), key), message).as_ref())
    }

    fn derive(self, password: &[u8], salt: &[u8], iterations: u32) -> ScramKeys {
        let algorithm = if self == Hash::Sha256 { pbkdf2::PBKDF2_HMAC_SHA256 } else { pbkdf2::PBKDF2_HMAC_SHA512 };
        let mut salted = vec![0; self.hmac().digest_algorithm().output_len()];
        pbkdf2::derive(algorithm, NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN), salt, password, &mut salted);
        ScramKeys { stored: self.digest(&self.sign(&salted, b"Client Key")), server: self.sign(&salted, b"Server Key") }
    }

    fn digest(self, message: &[u8]) -> Bytes {
        Bytes::copy_from_slice(digest::digest(self.hmac().digest_algorithm(), message).as_ref())
    }

    fn hmac(self) -> hmac::Algorithm {
        if self == Hash::Sha256 { hmac::HMAC_SHA256 } else { hmac::HMAC_SHA512 }
    }
}

/// Compares in a time that does not depend on where the two differ.
fn same(left: &[u8], right: &[u8]) -> bool {
    let key = hmac::Key::new(hmac::HMAC_SHA256, &[]);
    hmac::verify(&key, left, hmac::sign(&key, right).as_ref()).is_ok()
}
