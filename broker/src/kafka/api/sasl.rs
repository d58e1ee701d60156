//! SASL requests that come after a connection's login. Only one that has used a token may log in again.

use paceline_wire::{
    ErrorCode, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse, Str,
};

use super::Call;
use crate::kafka::security::{TOKEN_MECHANISM, log_in_again};

pub async fn late_handshake(call: Call, request: SaslHandshakeRequest) -> SaslHandshakeResponse {
    if call.client.token_holder().is_none() || call.version == 0 {
        return SaslHandshakeResponse { error_code: ErrorCode::ILLEGAL_SASL_STATE, mechanisms: Vec::new() };
    }
    let is_same = *request.mechanism == *TOKEN_MECHANISM;
    let error_code = if is_same { ErrorCode::NONE } else { ErrorCode::UNSUPPORTED_SASL_MECHANISM };
    SaslHandshakeResponse { error_code, mechanisms: vec![Str::from_static(TOKEN_MECHANISM)] }
}

pub async fn late_authenticate(call: Call, request: SaslAuthenticateRequest) -> SaslAuthenticateResponse {
    let Some(principal) = call.client.token_holder() else {
        let error_message =
            Some(Str::from_static("this connection has logged in already, or its listener has no SASL"));
        return SaslAuthenticateResponse {
            error_code: ErrorCode::ILLEGAL_SASL_STATE,
            error_message,
            ..Default::default()
        };
    };
    let (listener, metadata) = (&call.client.listener, call.view().metadata.clone());
    let response = log_in_again(principal, request.auth_bytes, listener.clone(), metadata).await;
    if let Some(cause) = &response.error_message {
        call.services.metrics.note_failed_login(listener, call.client.address, &&**cause);
    }
    response
}
