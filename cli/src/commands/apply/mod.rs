//! `paceline apply`: declares resources, to Kubernetes or straight to a `dev` cluster's controller.

mod dev;
mod kubernetes;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::input::{Files, Manifest, manifests};
use crate::target::{Kubernetes, Place};
use crate::terminal::{Output, remark, say, warn};

/// How many requests are in flight, so that the controller can commit many in one write.
pub const AT_ONCE: usize = 32;

#[derive(clap::Args)]
#[command(after_help = "\
All documents are checked before any is applied.

Examples:
  paceline apply -f orders.yaml --dev
  paceline apply -f topics/ -n kafka --wait
  paceline convert -f plan.json | paceline apply -f - --dev --wait")]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// Wait until each resource is ready, with a progress bar for a Reassignment
    #[arg(short, long)]
    wait: bool,
    /// Wait at most this long
    #[arg(long, value_name = "SECONDS", requires = "wait")]
    timeout: Option<u64>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub place: Place,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let manifests = manifests(&args.files.read()?)?;
    let mut results = Results::new(args.output);
    match args.place.dev {
        Some(_) => dev::apply(&args.place.connect().await?, &manifests, &args, &mut results).await?,
        None => kubernetes::apply(&Kubernetes::connect(&args.place).await?, &manifests, &args, &mut results).await?,
    }
    results.finish()
}

/// A move that was cancelled has not done what its document says, unless that says to cancel it.
fn check_cancelled(manifest: &Manifest) -> Result<()> {
    ensure!(manifest.document.value["spec"]["cancel"] == true, "it was cancelled before it completed");
    Ok(())
}

/// What became of one resource.
#[derive(Default, Serialize)]
pub struct Effect {
    /// A word, such as `created`.
    pub result: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl From<&'static str> for Effect {
    fn from(result: &'static str) -> Self {
        Self { result, ..Self::default() }
    }
}

impl Effect {
    pub fn with(result: &'static str, message: impl Into<String>) -> Self {
        Self { result, message: Some(message.into()), ..Self::default() }
    }

    /// For a kind that `dev` has no use for.
    pub fn skipped() -> Self {
        Self::with("skipped", "this kind has a meaning only on Kubernetes")
    }
}

#[derive(Serialize)]
struct Line {
    kind: String,
    name: String,
    #[serde(flatten)]
    effect: Effect,
}

/// Effects, printed as they come for a person and at the end for a script. A resource that fails stops no other.
pub struct Results {
    output: Output,
    lines: Vec<Line>,
}

const FAILED: &str = "failed";

impl Results {
    pub fn new(output: Output) -> Self {
        Self { output, lines: Vec::new() }
    }

    /// Returns whether it went well.
    pub fn add(&mut self, manifest: &Manifest, result: Result<Effect>) -> bool {
        let succeeded = result.is_ok();
        let effect = result.unwrap_or_else(|error| {
            remark(format_args!("error: {}", manifest.document.error(format_args!("{error:#}"))));
            Effect::with(FAILED, format!("{error:#}"))
        });
        effect.warnings.iter().for_each(|warning| warn(format_args!("{}: {warning}", manifest.label())));
        if succeeded && !self.output.is_json() {
            let message = effect.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
            say(format_args!("{} {}{message}", manifest.label(), effect.result));
        }
        self.lines.push(Line { kind: manifest.document.kind().to_owned(), name: manifest.name.clone(), effect });
        succeeded
    }

    pub fn finish(self) -> Result<ExitCode> {
        if self.output.is_json() {
            self.output.show(&self.lines, |_| String::new())?;
        }
        Ok(if self.lines.iter().any(|line| line.effect.result == FAILED) {
            ExitCode::FAILURE
        } else {
            ExitCode::SUCCESS
        })
    }
}
