//! The words that scenarios are told in. Those that name no partition mean the first of topic `t`.

use paceline_protocol::admin::{
    Answer, Command, ConfigEdit, ConfigTarget, NewTopic, Outcome, Reason, Refusal, TopicDeclaration,
};
use paceline_protocol::control::{IsrRequest, ToController};
use paceline_protocol::metadata::{BrokerState, Partition, Policy, Resource};
use paceline_protocol::{BrokerId, PartitionId, VolumeId};

use super::{World, brokers, configs};
use crate::partition::Roles;
use crate::{ElectionKind, Event, Ticket};

fn numbers(brokers: impl IntoIterator<Item = BrokerId>) -> Vec<i32> {
    brokers.into_iter().map(|broker| broker.0).collect()
}

impl World {
    pub fn submit(&mut self, command: Command) -> Ticket {
        let ticket = Ticket(self.serial());
        self.controller.handle_command(ticket, command, self.now);
        self.settle();
        ticket
    }

    pub fn command(&mut self, command: Command) -> Answer {
        let ticket = self.submit(command);
        for _ in 0..200 {
            if let Some(answer) = self.answers.get(&ticket) {
                return answer.clone();
            }
            self.pass(50);
        }
        panic!("the command got no answer");
    }

    pub fn refusal(&mut self, command: Command) -> Refusal {
        self.command(command).unwrap_err()
    }

    /// The result of a command that is answered partition by partition, for its one partition.
    pub fn command_one(&mut self, command: Command) -> Result<(), Reason> {
        let Ok(Outcome::Partitions(results)) = self.command(command) else { panic!("not a list of partitions") };
        assert_eq!(results.len(), 1);
        results[0].1.clone().map_err(|refusal| refusal.reason)
    }

    pub fn create(&mut self, name: &str, replicas: &[&[i32]], config: &[(&str, &str)]) {
        let assignments = replicas.iter().map(|ids| brokers(ids)).collect();
        let topic = NewTopic { name: name.to_owned(), assignments, config: configs(config), ..NewTopic::default() };
        self.command(Command::CreateTopic { topic, validate_only: false }).unwrap();
    }

    pub fn declaration(name: &str, partitions: i32, replication_factor: i16) -> TopicDeclaration {
        TopicDeclaration {
            resource: Resource { name: format!("{name}-resource"), uid: "1".to_owned() },
            name: name.to_owned(),
            partitions: Some(partitions),
            replication_factor: Some(replication_factor),
            ..TopicDeclaration::default()
        }
    }

    pub fn declare(&mut self, name: &str, partitions: i32, replication_factor: i16) {
        self.command(Command::DeclareTopic(Self::declaration(name, partitions, replication_factor))).unwrap();
    }

    pub fn alter(&mut self, key: &str, edit: ConfigEdit) -> Answer {
        let (target, edits) = (ConfigTarget::Topic("t".to_owned()), vec![(key.to_owned(), edit)]);
        self.command(Command::AlterConfig { target, edits, replace: false, validate_only: false })
    }

    pub fn set(&mut self, key: &str, value: &str) {
        self.alter(key, ConfigEdit::Set(value.to_owned())).unwrap();
    }

    pub fn set_policy(&mut self, edit: impl FnOnce(&mut Policy)) {
        let (config, mut policy) = (self.metadata().cluster.config.clone(), self.metadata().cluster.policy.clone());
        edit(&mut policy);
        self.command(Command::Configure { config, policy }).unwrap();
    }

    pub fn configure(&mut self, config: &[(&str, &str)]) {
        let policy = self.metadata().cluster.policy.clone();
        self.command(Command::Configure { config: configs(config), policy }).unwrap();
    }

    /// Its process ends, and the controller's next dial is refused.
    pub fn kill(&mut self, id: i32) {
        let broker = &mut self.brokers[id as usize];
        (broker.running, broker.connected, broker.frozen, broker.marker) = (false, false, false, None);
        self.controller.handle_session_closed(BrokerId(id), self.now);
        self.controller.handle_connection_refused(BrokerId(id), self.now);
        self.settle();
    }

    /// As [`Self::kill`], with a clean-stop marker.
    pub fn stop(&mut self, id: i32) {
        let marker = self.brokers[id as usize].metadata.as_ref().unwrap().brokers[&BrokerId(id)].epoch;
        self.kill(id);
        self.brokers[id as usize].marker = Some(marker);
    }

    /// A new process starts, whether or not the controller saw the old one end.
    pub fn start(&mut self, id: i32) {
        self.launch(id);
        self.pass(150);
    }

    /// As [`Self::start`], with no time for it to register.
    pub fn launch(&mut self, id: i32) {
        let broker = &mut self.brokers[id as usize];
        (broker.running, broker.connected, broker.frozen, broker.heartbeat.stopping) = (true, false, false, false);
        broker.incarnation.0 += 1;
    }

    pub fn wipe(&mut self, id: i32) {
        let fresh = VolumeId(u128::from(self.serial()) << 32);
        let broker = &mut self.brokers[id as usize];
        (0..).zip(&mut broker.heartbeat.volumes).for_each(|(slot, volume)| volume.id = Some(VolumeId(fresh.0 + slot)));
        (broker.metadata, broker.marker, broker.log) = (None, None, (-1, 0));
    }

    pub fn id(&self) -> PartitionId {
        self.id_of("t", 0)
    }

    pub fn id_of(&self, topic: &str, index: i32) -> PartitionId {
        PartitionId { topic: self.metadata().topic_named(topic).unwrap().id, index }
    }

    pub fn partition(&self) -> &Partition {
        self.metadata().partition(self.id()).unwrap()
    }

    pub fn leader(&self) -> Option<i32> {
        self.partition().leader.map(|leader| leader.0)
    }

    pub fn isr(&self) -> Vec<i32> {
        numbers(self.partition().isr.clone())
    }

    pub fn elr(&self) -> Vec<i32> {
        numbers(self.partition().elr.clone())
    }

    pub fn replicas(&self) -> Vec<i32> {
        numbers(self.partition().brokers())
    }

    pub fn state(&self, broker: i32) -> BrokerState {
        self.metadata().brokers[&BrokerId(broker)].state
    }

    pub fn replicas_on(&self, broker: i32) -> usize {
        self.metadata().partitions().filter(|(_, partition)| partition.replica(BrokerId(broker)).is_some()).count()
    }

    pub fn moving(&self) -> usize {
        self.metadata().partitions().filter(|(_, partition)| partition.movement.is_some()).count()
    }

    pub fn last_election(&self) -> Option<ElectionKind> {
        self.events
            .iter()
            .rev()
            .find_map(|event| if let Event::Elected { kind, .. } = event { Some(*kind) } else { None })
    }

    /// The request for this ISR that a leader with the latest metadata would make.
    pub fn request(&self, id: PartitionId, isr: &[i32]) -> IsrRequest {
        let partition = self.metadata().partition(id).unwrap();
        let epoch = |member| self.metadata().brokers.get(&member).map(|broker| broker.epoch);
        IsrRequest {
            partition: id,
            leader_epoch: partition.leader_epoch,
            partition_epoch: partition.epoch,
            isr: brokers(isr).into_iter().map(|member| (member, epoch(member))).collect(),
            successor: None,
        }
    }

    pub fn send_request(&mut self, from: i32, request: IsrRequest) {
        self.send(from, ToController::ChangeIsr(vec![request]));
    }

    pub fn ask_isr(&mut self, isr: &[i32]) {
        self.send_request(self.leader().unwrap(), self.request(self.id(), isr));
    }

    /// Every available replica of every partition catches up, once.
    pub fn catch_up(&mut self) {
        for (id, partition) in self.metadata().clone().partitions() {
            let joins = |broker: &BrokerId| {
                partition.isr.contains(broker) || self.metadata().is_available(partition.replica(*broker).unwrap())
            };
            let isr = numbers(partition.brokers().filter(joins));
            if let Some(leader) = partition.leader.filter(|_| isr.len() > partition.isr.len()) {
                self.send_request(leader.0, self.request(id, &isr));
            }
        }
    }

    /// Lets moves run for five seconds, with every copy catching up at once.
    pub fn run_moves(&mut self) {
        for _ in 0..25 {
            self.pass(200);
            self.catch_up();
        }
    }

    pub fn replication_factors(&self, topic: &str) -> Vec<usize> {
        self.metadata().topic_named(topic).unwrap().partitions.iter().map(|it| it.destination().len()).collect()
    }
}
