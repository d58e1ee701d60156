//! The transport between Paceline's own processes.
//!
//! | Port | Server | Client |
//! |---|---|---|
//! | A broker's control port | [`serve_broker`] | [`dial`] for the controller's session, [`Queries`] for anyone's question |
//! | The controller's admin port | [`serve_admin`] | [`AdminClient`] |
//! | A broker's replication port | [`Security::accept_replication`] | [`Security::connect_replication`] |
//! | Metrics and probes | [`serve_http`] | Prometheus and the kubelet |
//!
//! Everything needs a Tokio runtime, of either flavour. A server runs until its future is dropped.

mod admin;
mod broker;
mod grpc;
pub mod metrics;
mod movable;
mod probes;
pub mod scram;
mod security;
mod session;
mod stream;

pub use admin::{AdminClient, AdminReply, AdminRequest, Ask, serve_admin};
pub use broker::{Queries, QueryRuntime, dial, serve_broker};
pub use grpc::{RpcError, run_aside};
pub use probes::serve_http;
pub use security::{Credentials, Role, Security, SecurityError, crypto_provider};
pub use session::{BrokerSession, ControllerSession, Session};
pub use stream::Stream;
