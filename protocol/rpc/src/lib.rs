//! The transport between Paceline's own processes.
