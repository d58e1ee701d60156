//! Metrics and alerts.
