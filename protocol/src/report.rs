//! What the controller reports of a cluster, for status, metrics and the CLI.
