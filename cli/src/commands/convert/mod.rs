//! `paceline convert`: Strimzi's and Kafka's files as our resources.

mod kafka;
mod strimzi;
mod strimzi_user;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use kube::Resource;
use kube::core::ObjectMeta;
use paceline_resources::latest::{BrokerUser, ByteCount, Reassignment, Topic, is_resource_name};
use serde::Serialize;

use super::export;
use crate::input::{Files, Source};
use crate::terminal::{Output, warn};

#[derive(clap::Args)]
#[command(after_help = "\
It reads KafkaTopics and KafkaUsers (v1 and v1beta2), and the JSON of kafka-reassign-partitions, also as
--generate prints it. It needs no cluster.

Examples:
  kubectl get kafkatopics,kafkausers -o yaml | paceline convert -f - -n paceline > resources.yaml
  paceline convert -f plan.json --name spread-orders --throttle 10Mi | paceline apply -f - --dev")]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// Put the resources in this namespace, or with "" in none; by default each keeps its own
    #[arg(short, long)]
    namespace: Option<String>,
    /// Bind the resources to this BrokerCluster; needed where a namespace has several
    #[arg(long, value_name = "NAME")]
    broker_cluster: Option<String>,
    /// The name of a Reassignment; by default it is made from the plan
    #[arg(long)]
    name: Option<String>,
    /// The throttle of a Reassignment, in bytes a second, such as 10Mi
    #[arg(long, value_name = "RATE")]
    throttle: Option<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Converted {
    Topic(Box<Topic>),
    User(Box<BrokerUser>),
    Reassignment(Box<Reassignment>),
}

impl Converted {
    fn metadata(&mut self) -> &mut ObjectMeta {
        match self {
            Self::Topic(topic) => topic.meta_mut(),
            Self::User(user) => user.meta_mut(),
            Self::Reassignment(plan) => plan.meta_mut(),
        }
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    export::print(&convert(&args.files.read()?, args)?, args.output)?;
    Ok(ExitCode::SUCCESS)
}

fn convert(sources: &[Source], args: &Args) -> Result<Vec<Converted>> {
    let is_namespace =
        |name: &str| name.is_empty() || (is_resource_name(name) && name.len() < 64 && !name.contains('.'));
    ensure!(
        args.namespace.as_deref().is_none_or(is_namespace),
        "--namespace takes lower-case letters, digits and dashes"
    );
    let mut converted = Vec::new();
    let mut names = std::collections::BTreeMap::new();
    for source in sources {
        let proposal = kafka::proposal(source)?;
        for mut document in proposal.as_ref().unwrap_or(source).documents()? {
            let mut one = match document.kind() {
                "KafkaTopic" => {
                    let Some(mut topic) = strimzi::topic(&mut document)? else { continue };
                    topic.spec.cluster.clone_from(&args.broker_cluster);
                    Converted::Topic(Box::new(topic))
                }
                "KafkaUser" => {
                    let Some(mut user) = strimzi_user::user(&mut document)? else { continue };
                    user.spec.cluster.clone_from(&args.broker_cluster);
                    Converted::User(Box::new(user))
                }
                "" => {
                    let mut plan = kafka::reassignment(&mut document)?;
                    plan.metadata.name = args.name.clone().or(plan.metadata.name);
                    plan.spec.cluster.clone_from(&args.broker_cluster);
                    plan.spec.throttle = args.throttle.clone().map(ByteCount::Text);
                    plan.check().map_err(|error| document.error(kafka::in_its_own_words(&error)))?;
                    Converted::Reassignment(Box::new(plan))
                }
                _ if strimzi::is_misspelt(&document) => {
                    return Err(document.error("kind: must be KafkaTopic or KafkaUser"));
                }
                _ => {
                    warn(document.error("skipped, as it is not a KafkaTopic or a KafkaUser"));
                    continue;
                }
            };
            let metadata = one.metadata();
            metadata.namespace = args.namespace.clone().or(metadata.namespace.take()).filter(|name| !name.is_empty());
            let identity = (document.kind().to_owned(), metadata.namespace.clone(), metadata.name.clone());
            if let Some(first) = names.insert(identity, document.origin.clone()) {
                return Err(document.error(format_args!("metadata.name: the same as that of {first}")));
            }
            converted.push(one);
        }
    }
    let names: Vec<_> = sources.iter().map(|source| source.name.as_str()).collect();
    ensure!(!converted.is_empty(), "found no KafkaTopic, KafkaUser or reassignment to convert in {}", names.join(", "));
    Ok(converted)
}
