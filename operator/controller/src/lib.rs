//! The controller, as a state machine without I/O.
