//! What `-f` names, as documents that know where they came from.

mod loose;
mod manifest;

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::loose::conform;
pub use self::manifest::{Declaration, Manifest, manifests};

const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Files {
    /// A file, a folder of .yaml, .yml and .json files, or - for standard input; may be repeated
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true, num_args = 1..)]
    paths: Vec<PathBuf>,
}

/// One file's text.
pub struct Source {
    pub name: String,
    pub text: String,
}

/// One object from a file.
#[derive(Clone)]
pub struct Document {
    /// As in `topics.yaml, document 2`.
    pub origin: String,
    pub value: Value,
}

impl Files {
    pub fn read(&self) -> Result<Vec<Source>> {
        let mut sources = Vec::new();
        for path in &self.paths {
            if path.as_os_str() == "-" {
                sources.push(Source::read("standard input".into(), Ok(std::io::stdin()))?);
                continue;
            }
            for file in files_at(path).with_context(|| format!("cannot read {}", path.display()))? {
                sources.push(Source::read(file.display().to_string(), std::fs::File::open(&file))?);
            }
        }
        Ok(sources)
    }
}

fn files_at(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in path.read_dir()? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        let known = [".yaml", ".yml", ".json"].iter().any(|ending| name.ends_with(ending));
        if known && !name.starts_with('.') && !name.starts_with("kustomization.") && entry.path().is_file() {
            files.push(entry.path());
        }
    }
    ensure!(!files.is_empty(), "the folder has no .yaml, .yml or .json file");
    files.sort();
    Ok(files)
}

impl Source {
    fn read(name: String, file: std::io::Result<impl Read>) -> Result<Self> {
        let mut bytes = Vec::new();
        file.and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {name}"))?;
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{name} is larger than {} MiB", MAX_FILE_BYTES >> 20);
        // This follows a byte-order mark, so it also reads the UTF-16 that PowerShell's `>` writes. Files that
        // were joined with `cat` have further marks inside.
        let text = encoding_rs::UTF_8.decode(&bytes).0.replace('\u{feff}', "");
        Ok(Self { name, text })
    }

    /// Its documents, without the empty ones, and with each list replaced by its items.
    pub fn documents(&self) -> Result<Vec<Document>> {
        // JSON is nearly always YAML too, but not when it is indented with tabs or is a stream of objects.
        // No line of JSON starts with a comment sign, so such lines can be left out of it.
        let lines = self
            .text
            .lines()
            .map(|line| if ["//", "#"].iter().any(|sign| line.trim_start().starts_with(sign)) { "" } else { line });
        let uncommented = lines.collect::<Vec<_>>().join("\n");
        let json: Result<Vec<serde_yaml_ng::Value>, _> =
            serde_json::Deserializer::from_str(&uncommented).into_iter().collect();
        let values: Box<dyn Iterator<Item = _>> = match json {
            Ok(values) => Box::new(values.into_iter().map(Ok)),
            Err(_) => Box::new(serde_yaml_ng::Deserializer::from_str(&self.text).map(Deserialize::deserialize)),
        };
        let mut documents = Vec::new();
        for (number, value) in (1..).zip(values) {
            let origin = format!("{}, document {number}", self.name);
            let value = to_json(value).with_context(|| origin.clone())?;
            Document { origin, value }.flatten_into(&mut documents)?;
        }
        Ok(documents)
    }
}

fn to_json(value: serde_yaml_ng::Result<serde_yaml_ng::Value>) -> Result<Value> {
    let mut value = value?;
    value.apply_merge()?;
    Ok(serde_json::to_value(value)?)
}

impl Document {
    fn flatten_into(mut self, documents: &mut Vec<Document>) -> Result<()> {
        if self.kind().ends_with("List") {
            self.value = self.value["items"].take();
        }
        match self.value {
            Value::Null => {}
            Value::Object(_) => documents.push(self),
            Value::Array(items) => {
                for (number, value) in (1..).zip(items) {
                    Document { origin: format!("{}, item {number}", self.origin), value }.flatten_into(documents)?;
                }
            }
            _ => bail!("{}: expected a resource with a kind, metadata and a spec, but found plain text", self.origin),
        }
        Ok(())
    }

    pub fn kind(&self) -> &str {
        self.value["kind"].as_str().unwrap_or_default()
    }

    /// An error about this document. `problem` starts with the field.
    pub fn error(&self, problem: impl fmt::Display) -> anyhow::Error {
        match self.value["metadata"]["name"].as_str() {
            Some(name) => anyhow!("{} ({} {name}): {problem}", self.origin, self.kind()),
            None => anyhow!("{}: {problem}", self.origin),
        }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        serde_path_to_error::deserialize(&self.value).map_err(|error| self.error(error))
    }
}
