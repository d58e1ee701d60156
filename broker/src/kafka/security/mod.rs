//! Who a client is, and what it may do.
//!
//! A [`Listener`] admits a connection: TLS, then SASL or a client certificate, all before the first ordinary request.
//! On an authenticated listener each request then passes its [`Guarded::screen`], so no handler knows of rights.
//! Produce and Fetch, which have paths of their own, ask [`Rights`] themselves.
//! Rights are looked up in the current metadata for each request, so a change holds for open connections.

mod guard;
mod listener;
mod login;
mod pending_logins;
mod principal;
mod quota;
mod rights;
mod sasl;
mod token;

pub use guard::{Guarded, Screened};
pub use listener::{Listener, ListenerSpec};
pub use login::log_in_again;
pub use pending_logins::PendingLogins;
pub use principal::Principal;
pub use quota::Meters;
pub use rights::{Rights, permitted};
pub use token::MECHANISM as TOKEN_MECHANISM;
