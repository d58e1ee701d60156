//! Clients' credentials and rights. The controller only stores them and passes them on.

use serde::{Deserialize, Serialize};

/// One user.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct User {}
