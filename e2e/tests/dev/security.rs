//! Authentication, rights, quotas and membership, on brokers that are started as the operator starts them.

mod created;
pub mod fixture;
mod listeners;
mod members;
mod neighbours;
mod rights;
mod tenants;
mod tokens;
