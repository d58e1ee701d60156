//! The server's side of OAUTHBEARER (RFC 7628). Tokens are JWTs, checked against the keys in the metadata.

use std::time::{Duration, SystemTime};

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use paceline_protocol::metadata::Metadata;
use paceline_protocol::tokens::{Issuer, Subject};
use serde_json::Value;

pub const MECHANISM: &str = "OAUTHBEARER";

const SHOWN_CHARACTERS: usize = 200;
/// A later expiry counts as this one.
const LONGEST_SESSION: Duration = Duration::from_secs(30 * 86_400);

/// Why a token was refused. It is logged and told to the client, so it holds nothing of the token but a signed name.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("the SASL message is malformed")]
    Message,
    #[error("the token is not a JWT")]
    Malformed,
    #[error("the token is not signed with a public-key algorithm")]
    Unsigned,
    #[error("the operator has not yet given this listener its issuer's keys")]
    NoIssuer,
    #[error("the token is signed with an unknown key")]
    UnknownKey,
    #[error("the token's signature is wrong")]
    Signature,
    #[error("the token has expired")]
    Expired,
    #[error("the token is not valid yet")]
    Early,
    #[error("the token's issuer is not {0:?}")]
    Issuer(String),
    #[error("the token's audience is not {0:?}")]
    Audience(String),
    #[error("the token has no usable claim {0:?}")]
    Claim(String),
    #[error("no user logs in with a token of {0:?}")]
    NoUser(String),
    #[error("a user cannot act as another")]
    Impersonation,
}

/// What a token has proved.
#[derive(Debug, PartialEq, Eq)]
pub struct Verified {
    pub user: String,
    pub subject: Subject,
    pub valid_for: Duration,
}

/// Reads `n,[a=NAME],^Aauth=Bearer TOKEN^A[KEY=VALUE^A...]^A`.
pub fn log_in(message: &[u8], listener: &str, metadata: &Metadata, now: SystemTime) -> Result<Verified, Failure> {
    let mut parts = str::from_utf8(message).map_err(|_| Failure::Message)?.split('\u{1}');
    let ["n" | "y", acting_as, ""] = Vec::from_iter(parts.next().unwrap_or_default().split(','))[..] else {
        return Err(Failure::Message);
    };
    let authorization = parts.find_map(|part| part.strip_prefix("auth=")?.split_once(' '));
    let (_, token) =
        authorization.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or(Failure::Message)?;

    let issuer = metadata.declared.issuers.get(listener).ok_or(Failure::NoIssuer)?;
    let claims = verify(token.trim(), issuer)?;
    let expiry = claims["exp"].as_f64().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let elapsed = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let valid_for = expiry.unwrap_or_default().saturating_sub(elapsed).min(LONGEST_SESSION);
    if valid_for.as_millis() == 0 {
        return Err(Failure::Expired);
    }
    let claim = issuer.user_claim.as_deref().unwrap_or("sub");
    let named = claims[claim].as_str().ok_or_else(|| Failure::Claim(claim.to_owned()))?;
    let subject = if issuer.user_claim.is_some() { Subject::User } else { Subject::ServiceAccount }(named.to_owned());
    let user = metadata.user_of(&subject);
    let user = user.ok_or_else(|| Failure::NoUser(named.chars().take(SHOWN_CHARACTERS).collect()))?;
    if !acting_as.is_empty() && acting_as.strip_prefix("a=").is_none_or(|name| name != user && name != named) {
        return Err(Failure::Impersonation);
    }
    Ok(Verified { user, subject, valid_for })
}

/// The claims, once all but their expiry is checked.
fn verify(token: &str, issuer: &Issuer) -> Result<Value, Failure> {
    let unreadable = if token.ends_with('.') { Failure::Unsigned } else { Failure::Malformed };
    let header = jsonwebtoken::decode_header(token).map_err(|_| unreadable)?;
    if header.alg.family() == AlgorithmFamily::Hmac {
        return Err(Failure::Unsigned);
    }
    let mut validation = Validation::new(header.alg);
    validation.set_issuer(&[&issuer.name]);
    validation.set_audience(&[&issuer.audience]);
    validation.set_required_spec_claims(&["exp", "iss", "aud"]);
    (validation.validate_exp, validation.validate_nbf) = (false, true);

    let keys = issuer.keys.iter().filter_map(|key| serde_json::from_str::<Jwk>(key).ok());
    let named = keys.filter(|key| header.kid.is_none() || key.common.key_id == header.kid);
    // The library panics on an Ed25519 key that is too short.
    let is_whole = |key: &DecodingKey| {
        key.family() != AlgorithmFamily::Ed || key.try_get_as_bytes().is_ok_and(|it| it.len() == 32)
    };
    let usable = named.filter_map(|key| DecodingKey::from_jwk(&key).ok());
    let mut failure = Failure::UnknownKey;
    for key in usable.filter(|key| key.family() == header.alg.family() && is_whole(key)) {
        match jsonwebtoken::decode(token, &key, &validation).map_err(|error| error.into_kind()) {
            Ok(decoded) => return Ok(decoded.claims),
            Err(ErrorKind::InvalidIssuer) => return Err(Failure::Issuer(issuer.name.clone())),
            Err(ErrorKind::InvalidAudience) => return Err(Failure::Audience(issuer.audience.clone())),
            Err(ErrorKind::ImmatureSignature) => return Err(Failure::Early),
            Err(ErrorKind::MissingRequiredClaim(claim) | ErrorKind::InvalidClaimFormat(claim)) => {
                return Err(Failure::Claim(claim));
            }
            Err(_) => failure = Failure::Signature,
        }
    }
    Err(failure)
}
