//! Strimzi's `KafkaUser`. What would come out with more rights than it had is refused.

use anyhow::Result;
use kube::core::ObjectMeta;
use paceline_resources::latest::{
    Acl, AclOperation, AclPattern, AclResource, BrokerUser, BrokerUserSpec, ByteCount, Quotas, SecretKey,
    UserAuthentication, is_resource_name,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::strimzi::{check_version, without_bookkeeping};
use crate::input::Document;
use crate::terminal::warn;

const MAX_NAME_BYTES: usize = 64;

macro_rules! parts {
    ($($item:item)*) => {$(
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        $item
    )*};
}

parts! {
    struct KafkaUser {
        api_version: Option<String>,
        #[serde(rename = "kind")]
        _kind: String,
        #[serde(default)]
        metadata: ObjectMeta,
        spec: Spec,
    }

    struct Spec {
        authentication: Option<Authentication>,
        authorization: Option<Authorization>,
        quotas: Option<Rates>,
        template: Option<Value>,
    }

    struct Authentication {
        #[serde(rename = "type")]
        kind: String,
        password: Option<Value>,
        #[serde(rename = "validityDays")]
        _validity_days: Option<u32>,
        #[serde(rename = "renewalDays")]
        _renewal_days: Option<u32>,
    }

    struct Authorization {
        #[serde(rename = "type")]
        _kind: Option<String>,
        #[serde(default)]
        acls: Vec<Rule>,
    }

    struct Rule {
        resource: RuleResource,
        operation: Option<String>,
        #[serde(default)]
        operations: Vec<String>,
        host: Option<String>,
        #[serde(rename = "type")]
        kind: Option<String>,
    }

    struct RuleResource {
        #[serde(rename = "type")]
        kind: String,
        name: Option<String>,
        pattern_type: Option<String>,
    }

    struct Rates {
        producer_byte_rate: Option<i64>,
        consumer_byte_rate: Option<i64>,
        request_percentage: Option<f64>,
        controller_mutation_rate: Option<f64>,
    }
}

/// The `BrokerUser` that says the same, or none if Strimzi does not hold its credentials.
pub fn user(document: &mut Document) -> Result<Option<BrokerUser>> {
    document.check_unambiguous()?;
    let (integer, text) = (json!({"type": "integer"}), json!({"type": "string"}));
    let rule = json!({"properties": {"resource": {"properties": {"name": text}}}});
    document.tidy(&json!({"properties": {
        "quotas": {"properties": {"producerByteRate": integer, "consumerByteRate": integer}},
        "authorization": {"properties": {"acls": {"items": rule}}},
    }}));
    let KafkaUser { api_version, metadata, spec: old, .. } = document.parse()?;
    check_version(document, api_version.as_deref())?;
    let name = metadata.name.filter(|name| is_resource_name(name) && name.len() <= MAX_NAME_BYTES);
    let name = name
        .ok_or_else(|| document.error("metadata.name: must be 1 to 64 lower-case letters, digits, dashes and dots"))?;

    let mut spec = BrokerUserSpec::default();
    match old.authentication.as_ref().map(|it| (it.kind.as_str(), &it.password)) {
        Some(("scram-sha-512", None)) => {
            warn(document.error(format_args!(
                "it gets a new password; to keep the old one, set passwordSecret to Secret {name}"
            )));
        }
        Some(("scram-sha-512", Some(password))) => {
            let source = serde_json::from_value::<SecretKey>(password["valueFrom"]["secretKeyRef"].clone());
            let missing = |_| document.error("spec.authentication.password: needs valueFrom.secretKeyRef, with a name");
            spec.password_secret = Some(source.map_err(missing)?);
        }
        Some(("tls", _)) => spec.authentication = UserAuthentication::Certificate,
        Some(("tls-external", _)) | None => {
            warn(document.error("skipped, as its credentials are not Strimzi's; create its ACLs with kafka-acls"));
            return Ok(None);
        }
        Some((other, _)) => {
            return Err(document.error(format_args!("spec.authentication.type: {other:?} is not scram-sha-512 or tls")));
        }
    }
    for (index, rule) in old.authorization.into_iter().flat_map(|it| it.acls).enumerate() {
        spec.acls
            .push(acl(rule).map_err(|cause| document.error(format_args!("spec.authorization.acls[{index}]{cause}")))?);
    }
    if spec.acls.is_empty() {
        warn(document.error("it has no ACLs, so it may do nothing"));
    }
    if let Some(rates) = old.quotas {
        if rates.request_percentage.or(rates.controller_mutation_rate).is_some() {
            warn(document.error("spec.quotas: only the byte rates are kept"));
        }
        let (produce, fetch) =
            (rates.producer_byte_rate.map(ByteCount::Number), rates.consumer_byte_rate.map(ByteCount::Number));
        spec.quotas = Some(Quotas { produce, fetch }).filter(|quotas| *quotas != Quotas::default());
    }
    if old.template.is_some() {
        warn(document.error("spec.template: is left out"));
    }
    let mut user = BrokerUser::new(&name, spec);
    user.metadata.namespace = metadata.namespace;
    user.metadata.labels = without_bookkeeping(metadata.labels);
    user.metadata.annotations = without_bookkeeping(metadata.annotations);
    user.quotas().map_err(|error| document.error(error))?;
    Ok(Some(user))
}

/// The error begins with the path within the rule.
fn acl(rule: Rule) -> Result<Acl, String> {
    if rule.kind.is_some_and(|kind| !kind.eq_ignore_ascii_case("allow")) {
        return Err(".type: a BrokerUser can only allow; narrow the other rules instead".to_owned());
    } else if rule.host.is_some_and(|host| host != "*") {
        return Err(".host: a BrokerUser's rights hold for every host; use sourceRanges or a networkPolicy".to_owned());
    }
    let resource = match &*rule.resource.kind.to_lowercase() {
        "topic" => AclResource::Topic,
        "group" => AclResource::Group,
        "transactionalid" => AclResource::TransactionalId,
        "cluster" => AclResource::Cluster,
        other => return Err(format!(".resource.type: {other:?} is not topic, group, transactionalId or cluster")),
    };
    let pattern = match rule.resource.pattern_type.map(|kind| kind.to_lowercase()).as_deref() {
        None | Some("literal") => AclPattern::Literal,
        Some("prefix") => AclPattern::Prefix,
        Some(other) => return Err(format!(".resource.patternType: {other:?} is not literal or prefix")),
    };
    let name = rule.resource.name.filter(|name| resource != AclResource::Cluster && !name.is_empty());
    if name.is_none() && resource != AclResource::Cluster {
        return Err(".resource.name: is required".to_owned());
    }
    let operation = |name: String| {
        serde_json::from_value(json!(name))
            .map_err(|_| format!(".operations: {name:?} is not one that a BrokerUser has"))
    };
    let operations: Vec<AclOperation> =
        rule.operations.into_iter().chain(rule.operation).map(operation).collect::<Result<_, _>>()?;
    if operations.is_empty() {
        return Err(".operations: is required".to_owned());
    }
    Ok(Acl { resource, name, pattern, operations })
}
