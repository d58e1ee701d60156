//! `Mirror`: copies topics from another cluster, with their offsets.

use std::collections::BTreeMap;

use kube::CustomResource;
use paceline_protocol::metadata::Endpoint;
use paceline_protocol::mirror::{self, Login, Patterns, Secret, Source, Tls};
use paceline_protocol::topic_name;
use paceline_protocol::users::Mechanism;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conditions::{Condition, unobserved};
use crate::{ByteCount, Invalid, check_name};

const TOPIC_PATTERN: &str = r"^([a-zA-Z0-9._-]+\*?|\*)$";
const MAX_PATTERNS: usize = 5000;
const MAX_SECRET_BYTES: usize = 512 << 10;

/// What to copy, and from where.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "paceline.dev", version = "v1alpha1", kind = "Mirror", namespaced, category = "paceline")]
#[kube(shortname = "plm")]
#[kube(status = "MirrorStatus", derive = "PartialEq")]
#[kube(doc = "Copies topics and group offsets from a Kafka or Paceline cluster, with the same offsets.")]
#[kube(printcolumn(name = "Cluster", type_ = "string", json_path = ".status.cluster"))]
#[kube(printcolumn(name = "Source", type_ = "string", json_path = ".spec.source.bootstrap"))]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Lag", type_ = "integer", json_path = ".status.lag"))]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct MirrorSpec {
    /// The BrokerCluster. Optional where its namespace has just one. It is bound once, for good.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub cluster: Option<String>,
    /// The cluster to copy from: Kafka 3.1 or later, or Paceline.
    pub source: MirrorSource,
    /// Names. A trailing `*` matches any ending, also of topics that are created later.
    #[schemars(length(min = 1, max = 5000), inner(length(max = 250), regex(pattern = TOPIC_PATTERN)))]
    pub topics: Vec<String>,
    /// The groups whose committed offsets are copied, named in the same way. The default is all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 5000), inner(length(min = 1, max = 250)))]
    pub groups: Option<Vec<String>>,
    /// Bytes a second that any one broker fetches from the source, such as `50Mi`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub throttle: Option<ByteCount>,
    /// Topics, named in the same way, that stop following and take writes once they have caught up. It cannot be undone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 5000), inner(length(max = 250), regex(pattern = TOPIC_PATTERN)))]
    pub promote: Vec<String>,
    /// Promotes them at once, without what has not been copied, also if the source cannot be reached.
    #[serde(default)]
    pub force: bool,
}

/// How to reach the other cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct MirrorSource {
    /// `HOST:PORT`, or several with commas between them.
    #[schemars(length(min = 1, max = 4096))]
    pub bootstrap: String,
    /// Whether to use TLS.
    #[serde(default)]
    pub tls: bool,
    /// The SASL mechanism, if the source asks for a password.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mechanism: Option<MirrorMechanism>,
    /// A Secret in this namespace with `username`, `password`, `ca.crt`, `tls.crt` and `tls.key`, as far as they are
    /// needed. Without `ca.crt`, the public authorities are trusted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub secret: Option<String>,
}

/// A SASL mechanism.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum MirrorMechanism {
    #[serde(rename = "SCRAM-SHA-512")]
    ScramSha512,
    #[serde(rename = "SCRAM-SHA-256")]
    ScramSha256,
    #[serde(rename = "PLAIN")]
    Plain,
}

/// How far the copy is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct MirrorStatus {
    /// The `metadata.generation` that this status describes.
    #[serde(default = "unobserved")]
    pub observed_generation: i64,
    /// `Ready` holds when every topic is Following or Promoted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The BrokerCluster that it is bound to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// That of the topic that is least far along.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    /// The records that are not copied yet, over all topics that follow. Offsets that compaction has emptied count too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lag: Option<i64>,
    /// Up to 500 of them, those that are least far along first. `paceline mirrors NAME` shows all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub topics: Vec<MirroredTopic>,
    /// What the copy may lack.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// One topic of a mirror.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct MirroredTopic {
    /// Its name, on both clusters.
    pub name: String,
    /// `Copying`, `Following`, `Promoting`, `Promoted` or `Failed`.
    pub phase: String,
    /// How far behind it was last seen to be.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lag: Option<i64>,
    /// What it waits for, or why it has failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

pub(crate) const MIRROR_RULES: &[(&str, &str, &str)] =
    &[("spec.source", "!has(self.mechanism) || has(self.secret)", NEEDS_SECRET)];

const NEEDS_SECRET: &str = "a mechanism needs a secret with username and password";

impl MirrorStatus {
    /// Takes on what the brokers report.
    pub fn describe(&mut self, seen: &mirror::MirrorStatus) {
        let count = |lag: u64| i64::try_from(lag).unwrap_or(i64::MAX);
        let mut topics = Vec::from_iter(&seen.topics);
        topics.sort_by_key(|topic| topic.phase);
        let topics = topics.into_iter().take(500).map(|topic| MirroredTopic {
            name: topic.name.clone(),
            phase: format!("{:?}", topic.phase),
            lag: topic.lag.map(count),
            message: topic.message.clone(),
        });
        (self.phase, self.lag) = (Some(format!("{:?}", seen.phase())), Some(count(seen.lag)));
        (self.topics, self.warnings) = (topics.collect(), seen.warnings.iter().take(100).cloned().collect());
    }
}

fn endpoint(address: &str) -> Option<Endpoint> {
    let (host, port) = address.trim().rsplit_once(':')?;
    let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    let is_host = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:".contains(c));
    Some(Endpoint { host: host.to_owned(), port: port.parse().ok().filter(|port| is_host && *port > 0)? })
}

fn patterns(field: &str, names: &[String], is_legal: impl Fn(&str) -> bool) -> Result<Patterns, Invalid> {
    let is_pattern =
        |name: &&String| is_legal(&name.strip_suffix('*').map_or((*name).clone(), |start| format!("{start}x")));
    match names.iter().find(|name| !is_pattern(name)) {
        _ if names.len() > MAX_PATTERNS => Err(Invalid::new(field, format!("may have {MAX_PATTERNS} entries"))),
        Some(name) => Err(Invalid::new(field, format!("{name:.250?} is neither a name nor the start of one and a *"))),
        None => Ok(Patterns(names.iter().cloned().collect())),
    }
}

impl Mirror {
    /// Checks the resource, and gives the content of `Command::DeclareMirror` without the credentials.
    pub fn declaration(&self) -> Result<mirror::Mirror, Invalid> {
        check_name(&self.metadata)?;
        let MirrorSpec { source, topics, groups, throttle, promote, force, .. } = &self.spec;
        let addresses = source.bootstrap.split(',').filter(|address| !address.trim().is_empty()).map(endpoint);
        let bootstrap = addresses.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty());
        let bootstrap =
            bootstrap.ok_or_else(|| Invalid::new("spec.source.bootstrap", "must be HOST:PORT, or a list of them"))?;
        let throttle = throttle.as_ref().map(|rate| {
            rate.bytes().ok_or_else(|| Invalid::new("spec.throttle", "must be a positive number of bytes"))
        });
        let declared = mirror::Mirror {
            source: Source { bootstrap, ..Source::default() },
            topics: patterns("spec.topics", topics, topic_name::is_legal)?,
            groups: patterns("spec.groups", groups.as_deref().unwrap_or(&["*".to_owned()]), |name| {
                (1..=250).contains(&name.len())
            })?,
            throttle: throttle.transpose()?,
            promote: patterns("spec.promote", promote, topic_name::is_legal)?,
            force: *force,
            ..mirror::Mirror::default()
        };
        let stray = declared.promote.names().find(|name| !declared.topics.matches(name));
        if let Some(name) = stray {
            Err(Invalid::new("spec.promote", format!("{name} is not among spec.topics")))
        } else if topics.is_empty() {
            Err(Invalid::new("spec.topics", "must name a topic"))
        } else if source.mechanism.is_some() && source.secret.is_none() {
            Err(Invalid::new("spec.source", NEEDS_SECRET))
        } else {
            Ok(declared)
        }
    }

    /// Completes `source` from the values of the Secret that the resource names.
    pub fn add_credentials(&self, source: &mut Source, secret: &BTreeMap<String, String>) -> Result<(), Invalid> {
        let invalid = |problem: String| Invalid::new("spec.source.secret", problem);
        let value = |key: &str| secret.get(key).cloned().unwrap_or_default();
        // `echo` and editors end a file with a line break.
        let line = |key: &str| match value(key).trim_end_matches(['\r', '\n']) {
            "" => Err(invalid(format!("the Secret has no {key}"))),
            line => Ok(line.to_owned()),
        };
        let size: usize =
            ["username", "password", "ca.crt", "tls.crt", "tls.key"].iter().map(|key| value(key).len()).sum();
        if size > MAX_SECRET_BYTES {
            return Err(invalid(format!("its values may take {MAX_SECRET_BYTES} bytes")));
        }
        source.tls = (self.spec.source.tls).then(|| Tls {
            authorities: value("ca.crt"),
            certificate: value("tls.crt"),
            key: Secret(value("tls.key")),
        });
        let scram = self.spec.source.mechanism.map(|mechanism| match mechanism {
            MirrorMechanism::ScramSha512 => Some(Mechanism::Sha512),
            MirrorMechanism::ScramSha256 => Some(Mechanism::Sha256),
            MirrorMechanism::Plain => None,
        });
        let login =
            scram.map(|scram| Ok(Login { scram, username: line("username")?, password: Secret(line("password")?) }));
        source.login = login.transpose()?;
        Ok(())
    }
}
