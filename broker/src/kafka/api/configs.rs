//! ListConfigResources, DescribeConfigs, AlterConfigs and IncrementalAlterConfigs.

use std::collections::BTreeSet;

use paceline_protocol::BrokerId;
use paceline_protocol::admin::{Command, ConfigEdit, ConfigTarget, Reason, Refusal};
use paceline_protocol::config::{Described, describe_broker, describe_group, describe_topic};
use paceline_protocol::metadata::Metadata;
use paceline_wire::*;

use super::{Call, entries, refusal};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const LOGGER: i8 = 8;
const CLIENT_METRICS: i8 = 16;
const GROUP: i8 = 32;

type Edits = Result<Vec<(String, ConfigEdit)>, Refusal>;

fn target(resource_type: i8, name: &str) -> Result<ConfigTarget, Refusal> {
    match resource_type {
        TOPIC => Ok(ConfigTarget::Topic(name.into())),
        BROKER if name.is_empty() => Ok(ConfigTarget::AllBrokers),
        BROKER => match name.parse() {
            Ok(id) => Ok(ConfigTarget::Broker(BrokerId(id))),
            Err(_) => Err(Reason::InvalidRequest.because(format!("{name:?} is not a broker's number"))),
        },
        GROUP if name.is_empty() => Err(Reason::InvalidRequest.because("a group's name cannot be empty")),
        GROUP => Ok(ConfigTarget::Group(name.into())),
        other => {
            Err(Reason::InvalidRequest
                .because(format!("only topics, groups and brokers have configs, not type {other}")))
        }
    }
}

pub async fn list(call: Call, request: ListConfigResourcesRequest) -> ListConfigResourcesResponse {
    let metadata = &call.view().metadata;
    // The first version asks only for subscriptions to clients' metrics.
    let all = if call.version == 0 { Vec::new() } else { vec![TOPIC, BROKER, GROUP] };
    let mut config_resources = Vec::new();
    for resource_type in if request.resource_types.is_empty() { all } else { entries::distinct(request.resource_types) }
    {
        let names: Vec<Str> = match resource_type {
            TOPIC => metadata.topics().map(|topic| Str::from(&*topic.name)).collect(),
            BROKER => metadata.brokers.keys().map(|id| id.to_string().into()).collect(),
            GROUP => metadata.dynamic.group_configs.keys().map(Str::from).collect(),
            LOGGER | CLIENT_METRICS => Vec::new(),
            _ => {
                return ListConfigResourcesResponse {
                    error_code: ErrorCode::UNSUPPORTED_VERSION,
                    ..Default::default()
                };
            }
        };
        config_resources.extend(names.into_iter().map(|resource_name| ConfigResource { resource_name, resource_type }));
    }
    ListConfigResourcesResponse { config_resources, ..Default::default() }
}

pub async fn describe(call: Call, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let view = call.view();
    // The answer is far larger than the question, so a resource is described once however often it is named.
    let mut seen = BTreeSet::new();
    let resources = request.resources.iter().filter(|each| seen.insert((each.resource_type, &each.resource_name)));
    let results = resources.map(|resource| {
        let (resource_type, resource_name) = (resource.resource_type, resource.resource_name.clone());
        let mut result = DescribeConfigsResult { resource_type, resource_name, ..Default::default() };
        match target(resource_type, &resource.resource_name).and_then(|target| look_up(&call, &view.metadata, target)) {
            Ok(entries) => {
                let keys = resource.configuration_keys.as_deref().unwrap_or_default();
                let wanted = |entry: &Described| keys.is_empty() || keys.iter().any(|key| **key == entry.name);
                result.configs = entries.into_iter().filter(wanted).map(|entry| render(entry, &request)).collect();
            }
            Err(refused) => (result.error_code, result.error_message) = refusal::explain(refused),
        }
        result
    });
    DescribeConfigsResponse { results: results.collect(), throttle_time_ms: 0 }
}

fn look_up(call: &Call, metadata: &Metadata, target: ConfigTarget) -> Result<Vec<Described>, Refusal> {
    match target {
        ConfigTarget::Topic(name) => match metadata.topic_named(&name) {
            Some(topic) => Ok(describe_topic(metadata, topic)),
            None => Err(Reason::UnknownTopic.because(format!("there is no topic {name:?}"))),
        },
        ConfigTarget::Broker(id) if metadata.brokers.contains_key(&id) => {
            let volumes = || Vec::from_iter(call.services.disks.reports().into_iter().map(|report| report.path));
            let log_dirs = (id == call.services.cache.me).then(|| volumes().join(","));
            Ok(describe_broker(metadata, Some(id), log_dirs))
        }
        ConfigTarget::Broker(id) => Err(Reason::InvalidRequest.because(format!("there is no broker {id}"))),
        ConfigTarget::AllBrokers => Ok(describe_broker(metadata, None, None)),
        ConfigTarget::Group(name) => Ok(describe_group(metadata, &name)),
    }
}

fn render(entry: Described, request: &DescribeConfigsRequest) -> DescribeConfigsResourceResult {
    let synonyms =
        entry.synonyms.into_iter().filter(|_| request.include_synonyms).map(|synonym| DescribeConfigsSynonym {
            name: synonym.name.into(),
            value: Some(synonym.value.into()),
            source: synonym.source as i8,
        });
    DescribeConfigsResourceResult {
        name: entry.name.into(),
        value: Some(entry.value.into()),
        read_only: entry.read_only,
        config_source: entry.source as i8,
        is_sensitive: false,
        synonyms: synonyms.collect(),
        config_type: entry.type_code,
        documentation: request.include_documentation.then(|| Str::from_static(entry.doc.trim())),
    }
}

pub async fn replace(call: Call, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let resources = request.resources.into_iter().map(|resource| {
        let set = |each: &AlterableConfig| {
            parse_edit(&IncrementalAlterableConfig {
                name: each.name.clone(),
                config_operation: 0,
                value: each.value.clone(),
            })
        };
        (resource.resource_type, resource.resource_name, resource.configs.iter().map(set).collect())
    });
    AlterConfigsResponse {
        responses: alter(&call, resources.collect(), true, request.validate_only).await,
        throttle_time_ms: 0,
    }
}

pub async fn edit(call: Call, request: IncrementalAlterConfigsRequest) -> IncrementalAlterConfigsResponse {
    let resources = request.resources.into_iter();
    let resources =
        resources.map(|each| (each.resource_type, each.resource_name, each.configs.iter().map(parse_edit).collect()));
    let responses = alter(&call, resources.collect(), false, request.validate_only).await;
    IncrementalAlterConfigsResponse { responses, throttle_time_ms: 0 }
}

fn parse_edit(asked: &IncrementalAlterableConfig) -> Result<(String, ConfigEdit), Refusal> {
    let key = asked.name.to_string();
    let edit = match (asked.config_operation, asked.value.as_ref().map(ToString::to_string)) {
        (0, Some(value)) => ConfigEdit::Set(value),
        (1, _) => ConfigEdit::Delete,
        (2, Some(value)) => ConfigEdit::Append(value),
        (3, Some(value)) => ConfigEdit::Subtract(value),
        (0..=3, None) => return Err(Reason::InvalidRequest.because(format!("the config key {key:?} has no value"))),
        (other, _) => return Err(Reason::InvalidRequest.because(format!("{other} is not an operation on {key:?}"))),
    };
    Ok((key, edit))
}

async fn alter(
    call: &Call,
    resources: Vec<(i8, Str, Edits)>,
    replace: bool,
    validate_only: bool,
) -> Vec<AlterConfigsResourceResponse> {
    let repeated = entries::repeated(resources.iter().map(|(kind, name, _)| (*kind, name.clone())));
    let alter_one = async |(resource_type, resource_name, edits): (i8, Str, Edits)| {
        let command = edits.and_then(|edits| {
            if repeated.contains(&(resource_type, resource_name.clone())) {
                return Err(
                    Reason::InvalidRequest.because(format!("the request names {resource_name:?} more than once"))
                );
            }
            if let Some(key) = entries::repeated(edits.iter().map(|(key, _)| key)).first() {
                return Err(Reason::InvalidRequest.because(format!("the request names {key:?} more than once")));
            }
            Ok(Command::AlterConfig { target: target(resource_type, &resource_name)?, edits, replace, validate_only })
        });
        let (error_code, error_message) = entries::outcome(async { call.command(command?).await }.await);
        AlterConfigsResourceResponse { error_code, error_message, resource_type, resource_name }
    };
    entries::each(resources, alter_one).await
}
