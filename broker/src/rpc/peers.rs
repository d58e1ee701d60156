//! Single questions to a broker, which may be this one.

use std::sync::Arc;

use futures::future::BoxFuture;
use paceline_protocol::BrokerId;
use paceline_protocol::metadata::Metadata;
use paceline_protocol::query::{Query, Reply};

use crate::platform::Platform;

type Answer = Box<dyn Fn(Query) -> BoxFuture<'static, Reply> + Send + Sync>;

pub struct Peers {
    me: BrokerId,
    platform: Arc<dyn Platform>,
    answer_here: Answer,
}

impl Peers {
    pub fn new(me: BrokerId, platform: Arc<dyn Platform>, answer_here: Answer) -> Self {
        Peers { me, platform, answer_here }
    }

    pub fn ask(&self, metadata: &Metadata, broker: BrokerId, query: Query) -> BoxFuture<'static, Reply> {
        match metadata.brokers.get(&broker) {
            _ if broker == self.me => (self.answer_here)(query),
            Some(peer) => self.platform.ask(peer.addresses.control.clone(), query),
            None => Box::pin(std::future::ready(Reply::Failed(format!("there is no broker {broker}")))),
        }
    }
}
