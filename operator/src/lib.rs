//! The Paceline operator.
