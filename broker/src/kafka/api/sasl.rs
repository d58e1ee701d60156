//! SASL requests that come after a connection's login.

use paceline_wire::{
    ErrorCode, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse, Str,
};

use super::Call;

/// The answer on a connection that has logged in already, or needs no login.
pub async fn late_handshake(_: Call, _: SaslHandshakeRequest) -> SaslHandshakeResponse {
    SaslHandshakeResponse { error_code: ErrorCode::ILLEGAL_SASL_STATE, mechanisms: Vec::new() }
}

/// As [`late_handshake`].
pub async fn late_authenticate(_: Call, _: SaslAuthenticateRequest) -> SaslAuthenticateResponse {
    let error_message = Some(Str::from_static("this connection has logged in already, or its listener has no SASL"));
    SaslAuthenticateResponse { error_code: ErrorCode::ILLEGAL_SASL_STATE, error_message, ..Default::default() }
}
