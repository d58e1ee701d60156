//! What users do with a mirror: declare it, prune it, stop the source's writers, and promote.

use paceline_protocol::admin::Command;
use paceline_protocol::metadata::{Endpoint, Topic};
use paceline_protocol::mirror::{Mirror, Patterns, Source};

use super::checkers::mirror;
use super::env::Event;
use super::source::{GROUP, PREFIX, TOPICS};
use super::world::World;

const NAME: &str = "mirror";

pub fn is_mirrored(topic: &Topic) -> bool {
    topic.name.starts_with(PREFIX)
}

fn all(prefix: &str) -> Patterns {
    Patterns([format!("{prefix}*")].into())
}

pub fn declaration() -> Mirror {
    let bootstrap = vec![Endpoint { host: "source".into(), port: 0 }];
    Mirror {
        source: Source { bootstrap, ..Source::default() },
        topics: all(PREFIX),
        groups: all(""),
        ..Mirror::default()
    }
}

impl World {
    pub fn tick_mirror(&mut self) {
        self.env.within(80, Event::Mirror);
        let shared = self.env.source.clone();
        let mut source = shared.lock();
        source.tick(&mut self.env);
        let decided = self.checkers.history.decided.clone();
        let are_all_here = TOPICS.iter().all(|name| decided.topic_named(name).is_some());
        match self.env.rng.u32(..1000) {
            _ if !self.env.has_faults => {}
            0..3 => self.command(Command::RemoveMirror(NAME.into())),
            3..9 => self.mirror.promote = all(PREFIX),
            9..11 => source.is_writing = false,
            11 if are_all_here => (source.is_gone, self.mirror.promote, self.mirror.force) = (true, all(PREFIX), true),
            _ => {}
        }
        if self.env.rng.u32(..8) == 0 {
            let live = decided.declared.mirrors.get(NAME);
            if live.is_none_or(|live| (&live.promote, live.force) != (&self.mirror.promote, self.mirror.force)) {
                self.command(Command::DeclareMirror(NAME.into(), Box::new(self.mirror.clone())));
            }
            if self.env.has_faults {
                self.clients.read_copied_offsets(GROUP);
            }
            self.fail_if("mirror", mirror::check_kept(&source, &self.machines, &self.env));
        }
    }

    /// Force is for the topics that have failed, once the others are through.
    pub fn promote_all(&mut self) -> Result<(), String> {
        let (mut source, decided) = (self.env.source.lock(), &self.checkers.history.decided);
        (source.is_writing, self.mirror.promote) = (false, all(PREFIX));
        for (name, original) in &source.topics {
            let Some(topic) = decided.topic_named(name) else {
                if source.is_gone {
                    continue;
                }
                return Err(format!("{name} is not copied"));
            };
            if topic.link().is_some_and(|link| link.failure.is_none() && link.source.id == original.id) {
                return Err(format!("{name} is not promoted: {:?}", topic.link()));
            }
        }
        self.mirror.force = true;
        decided
            .topics()
            .find(|topic| topic.link().is_some())
            .map_or(Ok(()), |it| Err(format!("{} is not forced", it.name)))
    }
}
