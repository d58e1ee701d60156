//! A two-way stream of typed messages between the controller and one broker.

use std::pin::pin;
use std::time::Duration;

use paceline_protocol::control::{ToBroker, ToController};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tonic::Streaming;

use crate::RpcError;
use crate::grpc::proto::Sealed;
use crate::grpc::{seal, unseal};

const OUTBOUND_MESSAGES: usize = 4096;
const INBOUND_MESSAGES: usize = 256;
/// How long a closed session stays up for its last messages to arrive.
const LINGER: Duration = Duration::from_secs(1);

/// One end of a session. Dropping every sender ends it, after what was sent. Once it has ended, for any reason,
/// `receiver` gives None and `sender` fails. A `try_send` that finds the queue full means that the peer is stuck.
#[derive(Debug)]
pub struct Session<Out, In> {
    pub sender: mpsc::Sender<Out>,
    pub receiver: mpsc::Receiver<In>,
}

/// The end that a broker holds.
pub type BrokerSession = Session<ToController, ToBroker>;

/// The end that the controller holds.
pub type ControllerSession = Session<ToBroker, ToController>;

pub(crate) trait Message: Serialize + DeserializeOwned + Send + 'static {
    /// Whether sealing it might take long enough to delay heartbeats.
    fn is_large(&self) -> bool;
}

impl Message for ToBroker {
    fn is_large(&self) -> bool {
        matches!(self, Self::Snapshot(_) | Self::Delta(_))
    }
}

impl Message for ToController {
    fn is_large(&self) -> bool {
        matches!(self, Self::Metadata(_) | Self::LogEnds(_))
    }
}

/// Starts the task that carries a session's messages. The two directions never wait for each other.
pub(crate) fn open<Out: Message, In: Message>(
    wire_out: mpsc::Sender<Sealed>,
    mut wire_in: Streaming<Sealed>,
) -> Session<Out, In> {
    let (sender, mut to_send) = mpsc::channel::<Out>(OUTBOUND_MESSAGES);
    let (received, receiver) = mpsc::channel::<In>(INBOUND_MESSAGES);
    let outbound = async move {
        while let Some(message) = to_send.recv().await {
            let large = message.is_large();
            if wire_out.send(seal(message, large).await?).await.is_err() {
                break;
            }
        }
        Ok::<_, RpcError>(())
    };
    let inbound = async move {
        while let Ok(Some(sealed)) = wire_in.message().await {
            let _ = received.send(unseal(sealed).await?).await;
        }
        Ok(())
    };
    tokio::spawn(async move {
        let mut inbound = pin!(inbound);
        let ended = tokio::select! {
            ended = &mut inbound => ended,
            ended = outbound => ended.and(tokio::time::timeout(LINGER, inbound).await.unwrap_or(Ok(()))),
        };
        if let Err(error) = ended {
            tracing::warn!("ending a control session: {error}");
        }
    });
    Session { sender, receiver }
}
