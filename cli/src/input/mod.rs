//! What `-f` names, as documents that know where they came from.

mod loose;
mod manifest;
mod secrets;
mod yaml;

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::loose::conform;
pub use self::manifest::{Declaration, Manifest, manifests};
use self::yaml::{Node, RepeatedKey};
use crate::terminal::warn;

const MAX_FILE_BYTES: u64 = 64 << 20;

/// The maps in which templates write defaults and then overrides, and what is not read at all. Anywhere else, two
/// values for one key are a mistake, and one that may not be undone: partitions never shrink.
const OVERRIDABLE: [&str; 7] =
    ["labels", "annotations", "config", "podTemplate", "resources", "serviceAnnotations", "status"];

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
    /// Some bytes were not text. That does no harm in a comment or a skipped document.
    pub malformed: bool,
}

/// One object from a file.
#[derive(Clone)]
pub struct Document {
    /// As in `topics.yaml, document 2`.
    pub origin: String,
    pub value: Value,
    repeated: Vec<RepeatedKey>,
    /// As in its [`Source`].
    malformed: bool,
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
        // This follows a byte-order mark, so it also reads the UTF-16 that PowerShell's `>` writes.
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
        // Files that were joined with `cat` have further marks inside.
        Ok(Self { name, text: text.replace('\u{feff}', ""), malformed })
    }

    /// Its documents, without the empty ones, and with each list replaced by its items.
    pub fn documents(&self) -> Result<Vec<Document>> {
        let text = yaml::with_separators(&self.text).with_context(|| self.name.clone())?;
        let mut documents = Vec::new();
        for (number, node) in (1..).zip(yaml::documents(&text)) {
            let origin = format!("{}, document {number}", self.name);
            self.flatten(node.with_context(|| origin.clone())?, origin, &mut documents)?;
        }
        Ok(documents)
    }

    fn flatten(&self, node: Node, origin: String, documents: &mut Vec<Document>) -> Result<()> {
        let kind = node.text("kind").and_then(|kind| kind.strip_suffix("List")).map(str::to_owned);
        let version = node.text("apiVersion").map(str::to_owned);
        match (node, kind) {
            (Node::Scalar(Value::Null), _) => {}
            (Node::Scalar(_), _) => {
                bail!("{origin}: expected a resource with a kind, metadata and a spec, but found plain text")
            }
            (Node::Sequence(items), _) => {
                for (number, item) in (1..).zip(items) {
                    self.flatten(item, format!("{origin}, item {number}"), documents)?;
                }
            }
            (Node::Mapping(entries), Some(kind)) => {
                let kinds = entries.iter().filter(|(key, _)| key == "kind").count();
                ensure!(kinds == 1, "{origin}: kind: duplicate key; is a line of --- missing between two resources?");
                let first = documents.len();
                for (_, items) in entries.into_iter().filter(|(key, _)| key == "items") {
                    self.flatten(items, origin.clone(), documents)?;
                }
                // The API server leaves the kind out of the items of a list such as KafkaTopicList.
                for item in documents[first..].iter_mut().filter(|item| item.kind().is_empty() && !kind.is_empty()) {
                    item.value["kind"] = kind.clone().into();
                    version.iter().for_each(|version| item.value["apiVersion"] = version.clone().into());
                }
            }
            (Node::Mapping(entries), None) if entries.is_empty() => {}
            (mapping, None) => {
                let mut repeated = Vec::new();
                let value = mapping.resolve(&mut Vec::new(), &mut repeated).with_context(|| origin.clone())?;
                let document = Document { origin, value, repeated, malformed: self.malformed };
                // Skipping it by its last kind could drop a resource of ours.
                if document.repeated.iter().any(|key| key.path == ["kind"]) {
                    return Err(document.error("kind: duplicate key; is a line of --- missing between two resources?"));
                }
                documents.push(document);
            }
        }
        Ok(())
    }
}

/// The first text in `value` that has the mark of bytes which could not be decoded.
fn garbled(value: &Value) -> Option<&str> {
    let marked = |text: &&String| text.contains(char::REPLACEMENT_CHARACTER);
    match value {
        Value::String(text) => Some(text).filter(marked).map(String::as_str),
        Value::Array(items) => items.iter().find_map(garbled),
        Value::Object(fields) => {
            fields.keys().find(marked).map(String::as_str).or_else(|| fields.values().find_map(garbled))
        }
        _ => None,
    }
}

impl Document {
    /// Refuses what could be misread. It is for documents that are used: in a skipped one, none of this matters.
    pub fn check_unambiguous(&self) -> Result<()> {
        if let Some(text) = self.malformed.then(|| garbled(&self.value)).flatten() {
            return Err(self.error(format_args!("{text:?} has bytes that are not UTF-8; save the file as UTF-8")));
        }
        for RepeatedKey { path, dropped, kept } in &self.repeated {
            let problem = format!("{}: duplicate key, with {dropped} and then {kept}", path.join("."));
            if !path.iter().any(|key| OVERRIDABLE.contains(&key.as_str())) {
                return Err(self.error(format_args!("{problem}; keep one, or put --- between two resources")));
            }
            warn(self.error(format_args!("{problem}; the last counts, as for kubectl")));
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
