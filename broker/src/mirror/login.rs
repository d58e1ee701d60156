//! The client's side of SASL: PLAIN (RFC 4616) and SCRAM (RFC 5802).

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use paceline_protocol::mirror::Login;
use paceline_protocol::users::Mechanism;
use paceline_rpc::scram;
use paceline_wire::{SaslAuthenticateRequest, SaslHandshakeRequest};

use super::source::Connection;

/// The range that Kafka stores. Fewer would make the password cheap to guess, and more would hold up this thread.
const ITERATIONS: std::ops::RangeInclusive<u32> = 4096..=16384;

pub async fn log_in(connection: &mut Connection, login: &Login, nonce: u128) -> Result<(), String> {
    let mechanism = login.scram.map_or("PLAIN", Mechanism::name);
    let offer = connection.call(&SaslHandshakeRequest { mechanism: mechanism.into() }).await?;
    if offer.error_code.is_err() {
        return Err(format!("it does not take {mechanism}, but offers {:?}", offer.mechanisms));
    }
    let (username, password) = (&login.username, &login.password.0);
    let Some(mechanism) = login.scram else {
        return exchange(connection, format!("\0{username}\0{password}")).await.map(drop);
    };
    let nonce = format!("{nonce:032x}");
    let first = format!("n={},r={nonce}", username.replace('=', "=3D").replace(',', "=2C"));
    let challenge = exchange(connection, format!("n,,{first}")).await?;
    let field = |name: &str| challenge.split(',').find_map(|field| field.strip_prefix(name));
    let nonce = field("r=").filter(|longer| longer.starts_with(&nonce));
    let salt = field("s=").and_then(|salt| STANDARD.decode(salt).ok());
    let iterations = field("i=").and_then(|count| count.parse().ok()).filter(|count| ITERATIONS.contains(count));
    let ((nonce, salt), iterations) = nonce.zip(salt).zip(iterations).ok_or("its SCRAM challenge is unusable")?;
    let last = format!("c=biws,r={nonce}");
    let transcript = format!("{first},{challenge},{last}");
    let (proof, signature) = scram::prove(mechanism, password.as_bytes(), (&salt, iterations), transcript.as_bytes());
    let answer = exchange(connection, format!("{last},p={}", STANDARD.encode(proof))).await?;
    if answer.split(',').next() != Some(&format!("v={}", STANDARD.encode(signature))) {
        return Err("it has not proved that it knows the password".to_owned());
    }
    Ok(())
}

async fn exchange(connection: &mut Connection, message: String) -> Result<String, String> {
    let answer = connection.call(&SaslAuthenticateRequest { auth_bytes: message.into() }).await?;
    if answer.error_code.is_err() {
        return Err(format!("the user name or the password is wrong ({})", answer.error_code));
    }
    Ok(String::from_utf8_lossy(&answer.auth_bytes).into_owned())
}
