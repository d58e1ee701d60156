//! Documents as checked Paceline resources.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use paceline_protocol::admin::TopicDeclaration;
use paceline_protocol::config::{self, Level};
use paceline_protocol::reassignment::ReassignmentDeclaration;
use paceline_resources::latest::{API_VERSION, Mirror, Reassignment, Topic, check_fields, schema};
use serde_json::json;

use super::loose::{conform, conform_config, conform_pod_template};
use super::secrets::{self, SecretValues};
use super::{Document, Source};
use crate::terminal::warn;

/// One resource that is fit to be applied.
pub struct Manifest {
    pub document: Document,
    pub name: String,
    pub declaration: Declaration,
}

/// What a resource asks of the controller.
pub enum Declaration {
    Topic(TopicDeclaration),
    Reassignment(ReassignmentDeclaration),
    /// With the values of its Secret, if that was among the documents.
    Mirror(Box<Mirror>, Option<SecretValues>),
    /// A kind that has a meaning only on Kubernetes.
    Other,
}

impl Manifest {
    /// As in `topic/orders`.
    pub fn label(&self) -> String {
        format!("{}/{}", self.document.kind().to_lowercase(), self.name)
    }

    pub fn namespace(&self) -> Option<&str> {
        self.document.value["metadata"]["namespace"].as_str()
    }

    /// Checks a document of one of our kinds.
    pub fn check(mut document: Document) -> Result<Self> {
        let Some(schema) = schema(document.kind()) else {
            return Err(document.error("kind: must be Topic, Reassignment, Mirror, BrokerCluster or BrokerUser"));
        };
        if document.value.get("apiVersion").is_some_and(|version| version != API_VERSION) {
            return Err(document.error(format_args!("apiVersion: must be {API_VERSION}")));
        }
        document.check_unambiguous()?;
        document.value["apiVersion"] = json!(API_VERSION);
        document.tidy(&schema["properties"]["spec"]);
        check_fields(&document.value).map_err(|error| document.error(error))?;

        let declaration = match document.kind() {
            "Topic" => document.parse::<Topic>()?.declaration().map(Declaration::Topic),
            "Reassignment" => document.parse::<Reassignment>()?.declaration().map(Declaration::Reassignment),
            "Mirror" => {
                let mirror = document.parse::<Mirror>()?;
                mirror.declaration().map(|_| Declaration::Mirror(Box::new(mirror), None))
            }
            _ => Ok(Declaration::Other),
        };
        let declaration = declaration.map_err(|error| document.error(error))?;
        if let Declaration::Topic(topic) = &declaration {
            config::validate(Level::Topic, &topic.config)
                .map_err(|error| document.error(format_args!("spec.config: {error}")))?;
        }
        let name = document.value["metadata"]["name"].as_str();
        let name = name.ok_or_else(|| document.error("metadata.name: is required"))?.to_owned();
        Ok(Self { document, name, declaration })
    }
}

impl Document {
    /// Keeps of a resource what its author wrote, in the types that `spec_schema` asks for.
    pub fn tidy(&mut self, spec_schema: &serde_json::Value) {
        let text = json!({"type": "string"});
        let texts = json!({"additionalProperties": text});
        let metadata = json!({"properties": {"name": text, "namespace": text, "labels": texts, "annotations": texts}});
        conform(&mut self.value, &json!({"properties": {"metadata": metadata, "spec": spec_schema}}));
        let level = if self.kind() == "BrokerCluster" { Level::Cluster } else { Level::Topic };
        self.value.pointer_mut("/spec/config").into_iter().for_each(|config| conform_config(config, level));
        self.value.pointer_mut("/spec/podTemplate").into_iter().for_each(conform_pod_template);
        if let Some(fields) = self.value.as_object_mut() {
            fields.remove("status");
            fields.entry("spec").or_insert(json!({}));
        }
        if let Some(metadata) = self.value.get_mut("metadata").and_then(|metadata| metadata.as_object_mut()) {
            let of_the_server = ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"];
            metadata.retain(|name, _| !of_the_server.contains(&name.as_str()));
        }
    }

    /// Whether it is plainly some other product's resource, such as a `Namespace` in the same file.
    fn is_foreign(&self) -> bool {
        let group_is_foreign =
            self.value["apiVersion"].as_str().is_some_and(|version| !version.starts_with("paceline."));
        group_is_foreign && !self.kind().is_empty() && schema(self.kind()).is_none()
    }
}

/// Every resource in `sources`, or the first fault in any. Reassignments come last, after the topics that they name.
pub fn manifests(sources: &[Source]) -> Result<Vec<Manifest>> {
    let mut manifests = Vec::new();
    let (mut seen, mut foreign) = (BTreeMap::new(), Vec::new());
    for source in sources {
        for document in source.documents()? {
            if document.kind() == "KafkaTopic"
                || document.value.get("partitions").is_some() && document.kind().is_empty()
            {
                return Err(document.error("kind: not a Paceline resource; `paceline convert -f FILE` makes it one"));
            }
            if document.is_foreign() {
                foreign.push(document);
                continue;
            }
            let manifest = Manifest::check(document)?;
            let identity = (manifest.label(), manifest.namespace().map(str::to_owned));
            if let Some(first) = seen.insert(identity, manifest.document.origin.clone()) {
                return Err(manifest.document.error(format_args!("metadata.name: already declared in {first}")));
            }
            manifests.push(manifest);
        }
    }
    for document in foreign {
        let name = document.value["metadata"]["name"].as_str().filter(|_| document.kind() == "Secret");
        let mut is_used = false;
        for manifest in manifests.iter_mut().filter(|_| name.is_some()) {
            if let Declaration::Mirror(mirror, values) = &mut manifest.declaration
                && mirror.spec.source.secret.as_deref() == name
            {
                (*values, is_used) = (Some(secrets::values(document.clone())?), true);
            }
        }
        if !is_used {
            warn(document.error("skipped, as it is not a Paceline resource"));
        }
    }
    let names: Vec<_> = sources.iter().map(|source| source.name.as_str()).collect();
    ensure!(!manifests.is_empty(), "found no Paceline resource in {}", names.join(", "));
    manifests.sort_by_key(|manifest| matches!(manifest.declaration, Declaration::Reassignment(_)));
    Ok(manifests)
}
