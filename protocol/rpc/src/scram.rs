//! The keys of SCRAM (RFC 5802), which the operator derives and brokers check.

use std::num::NonZeroU32;

use bytes::Bytes;
use paceline_protocol::users::{Credential, Mechanism, Password, ScramKeys};
use ring::{digest, hmac, pbkdf2};

/// The least that Kafka's clients accept. Each login costs the client this much, and with PLAIN the broker.
pub const ITERATIONS: u32 = 4096;

/// What brokers need to check `password`. The same seed gives the same result, so a declaration can be repeated.
pub fn derive(password: &[u8], seed: &[u8]) -> Password {
    derive_with_salt(password, &salt(seed))
}

/// Anyone may ask for a user's salt, so all salts look alike, including those made up for users that do not exist.
pub fn salt(seed: &[u8]) -> Bytes {
    hash(Mechanism::Sha256, seed).slice(..16)
}

/// As [`derive()`], with the salt as it is.
pub fn derive_with_salt(password: &[u8], salt: &[u8]) -> Password {
    let [sha256, sha512] =
        Mechanism::ALL.map(|mechanism| keys(mechanism, &salted(mechanism, password, salt, ITERATIONS)));
    Password { salt: Bytes::copy_from_slice(salt), iterations: ITERATIONS, sha256, sha512 }
}

/// The keys for RFC 5802's `SaltedPassword`, which is what Kafka's clients send to set a password.
pub fn keys(mechanism: Mechanism, salted: &[u8]) -> ScramKeys {
    let stored = hash(mechanism, &sign(mechanism, salted, b"Client Key"));
    ScramKeys { stored, server: sign(mechanism, salted, b"Server Key") }
}

/// Whether `guess` is the password. It takes about a millisecond.
pub fn is_password(mechanism: Mechanism, credential: &Credential, guess: &[u8]) -> bool {
    let salted = salted(mechanism, guess, &credential.salt, credential.iterations);
    same(&keys(mechanism, &salted).stored, &credential.keys.stored)
}

/// Checks a client's proof of `transcript`, and gives the signature by which the server proves itself in turn.
pub fn verify(mechanism: Mechanism, keys: &ScramKeys, transcript: &[u8], proof: &[u8]) -> Option<Bytes> {
    let signature = sign(mechanism, &keys.stored, transcript);
    let client_key: Vec<u8> = proof.iter().zip(&signature).map(|(proof, signature)| proof ^ signature).collect();
    let proven = proof.len() == signature.len() && same(&hash(mechanism, &client_key), &keys.stored);
    proven.then(|| sign(mechanism, &keys.server, transcript))
}

/// A client's proof of `transcript`, and the signature that the server must answer with.
pub fn prove(
    mechanism: Mechanism,
    password: &[u8],
    (salt, iterations): (&[u8], u32),
    transcript: &[u8],
) -> (Vec<u8>, Bytes) {
    let salted = salted(mechanism, password, salt, iterations);
    let (keys, client_key) = (keys(mechanism, &salted), sign(mechanism, &salted, b"Client Key"));
    let signature = sign(mechanism, &keys.stored, transcript);
    let proof = client_key.iter().zip(&signature).map(|(key, signature)| key ^ signature).collect();
    (proof, sign(mechanism, &keys.server, transcript))
}

fn salted(mechanism: Mechanism, password: &[u8], salt: &[u8], iterations: u32) -> Vec<u8> {
    let derivation = match mechanism {
        Mechanism::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
        Mechanism::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
    };
    let mut salted = vec![0; algorithm(mechanism).digest_algorithm().output_len()];
    pbkdf2::derive(derivation, NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN), salt, password, &mut salted);
    salted
}

fn sign(mechanism: Mechanism, key: &[u8], message: &[u8]) -> Bytes {
    Bytes::copy_from_slice(hmac::sign(&hmac::Key::new(algorithm(mechanism), key), message).as_ref())
}

fn hash(mechanism: Mechanism, message: &[u8]) -> Bytes {
    Bytes::copy_from_slice(digest::digest(algorithm(mechanism).digest_algorithm(), message).as_ref())
}

fn algorithm(mechanism: Mechanism) -> hmac::Algorithm {
    match mechanism {
        Mechanism::Sha256 => hmac::HMAC_SHA256,
        Mechanism::Sha512 => hmac::HMAC_SHA512,
    }
}

/// Compares in a time that does not depend on where the two differ.
fn same(left: &[u8], right: &[u8]) -> bool {
    let key = hmac::Key::new(hmac::HMAC_SHA256, &[]);
    hmac::verify(&key, left, hmac::sign(&key, right).as_ref()).is_ok()
}
