//! Paceline's Kubernetes resource types.
