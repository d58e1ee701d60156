//! The broker's side of the control plane. It runs on a thread of its own, so that no disk and no client can delay
//! a heartbeat.

mod health;
mod isolation;
mod link;
mod queries;
mod session;
mod stop;

pub use isolation::watch_isolation;
pub use link::ControllerLink;
pub use queries::answer;
pub use session::{Identity, serve_sessions};
pub use stop::{Signals, stop_when_told};
