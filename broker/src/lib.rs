//! The Paceline broker.
