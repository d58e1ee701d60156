//! Log output, as text or JSON, on standard error.

use std::io::{self, IsTerminal};

use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

/// Selects what is logged, in the syntax of `tracing_subscriber::EnvFilter`.
const FILTER_VARIABLE: &str = "PACELINE_LOG";

#[derive(Clone, Copy, clap::Args)]
#[group(id = "logging")]
pub struct Args {
    /// How the servers write their logs; PACELINE_LOG=debug gives more
    #[arg(long = "log-format", id = "log_format", global = true, env = "PACELINE_LOG_FORMAT")]
    #[arg(value_enum, value_name = "FORMAT", default_value = "text", display_order = 900)]
    pub format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Format::Text => "text",
            Format::Json => "json",
        }
    }
}

impl Args {
    /// Only servers log by default; a user's command says what it has to say itself.
    pub fn install(self, is_server: bool) {
        let level = if is_server { LevelFilter::INFO } else { LevelFilter::OFF };
        let filter =
            EnvFilter::builder().with_default_directive(level.into()).with_env_var(FILTER_VARIABLE).from_env_lossy();
        // It logs each failed request, without saying which. Callers report those themselves.
        let filter = "kube_client::client::builder=off".parse().into_iter().fold(filter, EnvFilter::add_directive);
        // Reporting a failed write would panic, and a server must outlive whoever reads its logs.
        let builder =
            tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).log_internal_errors(false);
        match self.format {
            Format::Text => {
                let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
                builder.with_ansi(colour).with_target(false).init();
            }
            Format::Json => builder.json().flatten_event(true).init(),
        }
    }
}
