//! Failures of the controller and its store.
