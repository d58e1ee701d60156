//! What a broker decides about itself, without I/O. The broker brings the facts and the time, and acts on the answers.
//!
//! | Module | Decides |
//! |---|---|
//! | [`startup`] | What the volumes prove about the last stop, and which replicas are incomplete |
//! | [`session`] | Which controller to listen to, and how to register with it |
//! | [`metadata`] | Whether a decision of the controller is saved, ignored or asked for again |
//! | [`voter`] | Which epochs it promises and which proposals it accepts, and whether it may have forgotten any |
//! | [`replicas`] | Which log becomes a replica, and which are closed, deleted or set aside |
//! | [`volumes`] | When a volume counts as hung, and when one that failed may return |
//! | [`moves`] | The steps of a move between volumes |
//! | [`throttles`] | The limits on refills and on moves between brokers |
//! | [`stop`] | When a broker that is told to stop may do so |

pub mod metadata;
pub mod moves;
pub mod replicas;
pub mod session;
pub mod startup;
pub mod stop;
pub mod throttles;
pub mod volumes;
pub mod voter;

#[cfg(test)]
mod tests;
