//! InitProducerId.

use paceline_wire::{ErrorCode, InitProducerIdRequest, InitProducerIdResponse};

use super::Call;

pub async fn handle(call: Call, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let failure =
        |error_code: ErrorCode| InitProducerIdResponse { error_code, producer_epoch: -1, ..Default::default() };
    if let Some(id) = &request.transactional_id {
        return super::transactions::init(&call, id, &request).await;
    }
    match call.services.producer_ids.next().await {
        Some(producer_id) => InitProducerIdResponse { producer_id, ..Default::default() },
        None => failure(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS),
    }
}
