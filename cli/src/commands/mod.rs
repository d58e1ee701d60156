//! The user's commands.

pub mod apply;
pub mod backup;
pub mod convert;
pub mod delete;
pub mod dump_log;
pub mod elect;
pub mod export;
pub mod groups;
pub mod map;
pub mod mirrors;
mod position;
pub mod reassignments;
pub mod replace;
pub mod reset_offsets;
pub mod status;
pub mod tail;
pub mod tenants;
pub mod top;
pub mod topics;
pub mod transactions;
pub mod verify;
pub mod waive;

use std::io::{BufRead, IsTerminal, Write};

use anyhow::{Result, bail};

/// Asks a person to agree to something that may lose data.
fn confirm(question: &str, agreed: bool) -> Result<()> {
    if agreed {
        return Ok(());
    }
    let mut answer = String::new();
    write!(std::io::stderr(), "{question} Type yes to go on: ")?;
    std::io::stdin().lock().read_line(&mut answer)?;
    if !std::io::stdin().is_terminal() {
        writeln!(std::io::stderr())?;
    }
    match answer.trim().to_lowercase().as_str() {
        "yes" | "y" => Ok(()),
        "" => bail!("nothing was changed; answer yes, or give --yes in a script"),
        _ => bail!("nothing was changed"),
    }
}
