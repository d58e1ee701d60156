//! Kubernetes events. They are a courtesy: nothing waits for one, and a flood is dropped.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, EventSource};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};
use tokio::sync::mpsc;

use super::{MANAGER, Object, call};

const QUEUED: usize = 100;
const PAUSE: Duration = Duration::from_millis(100);
const MESSAGE_CHARACTERS: usize = 1000;

/// Queues events.
#[derive(Clone)]
pub struct Events(mpsc::Sender<Event>);

impl Events {
    /// The queue, and the task that empties it.
    pub fn new(client: Client) -> (Self, impl Future<Output = ()>) {
        let (sender, mut receiver) = mpsc::channel::<Event>(QUEUED);
        let publish = async move {
            while let Some(event) = receiver.recv().await {
                let api = Api::<Event>::namespaced(client.clone(), &event.namespace().unwrap_or_default());
                if let Err(error) = call(api.create(&PostParams::default(), &event)).await {
                    tracing::debug!("cannot record an event: {error}");
                }
                tokio::time::sleep(PAUSE).await;
            }
        };
        (Self(sender), publish)
    }

    pub fn record(&self, object: &impl Object, warning: bool, reason: &str, message: &str) {
        let now = Some(Time(Timestamp::now()));
        let _ = self.0.try_send(Event {
            metadata: ObjectMeta {
                generate_name: Some(format!("{}-", object.name_any())),
                namespace: object.namespace(),
                ..ObjectMeta::default()
            },
            involved_object: object.object_ref(&()),
            type_: Some(if warning { "Warning" } else { "Normal" }.into()),
            reason: Some(reason.into()),
            message: Some(message.chars().take(MESSAGE_CHARACTERS).collect()),
            source: Some(EventSource { component: Some(MANAGER.into()), host: None }),
            first_timestamp: now.clone(),
            last_timestamp: now,
            count: Some(1),
            ..Event::default()
        });
    }
}
