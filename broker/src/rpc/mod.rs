//! Calls to other processes: the controller, and other brokers.

mod controller;
mod peers;

pub use controller::ControllerLink;
pub use peers::Peers;
