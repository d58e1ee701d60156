//! Commands from Kafka clients, the operator and the CLI.

mod access;
mod configs;
mod declared;
mod elect;
mod mirrors;
mod object_store;
mod tenants;
mod topics;

use paceline_protocol::admin::{Answer, Command, Outcome, Reason, Refusal};
use paceline_protocol::metadata::{Brokers, Move};
use paceline_protocol::{Moment, PartitionId};

pub(crate) use self::elect::PendingElection;
use crate::commit::Held;
use crate::controller::Stage;
use crate::partition::Roles;
use crate::peer::SessionId;
use crate::quorum::STORE_IS_BEHIND;
use crate::words::named;
use crate::{Controller, Ticket, failover};

const PRODUCER_ID_BLOCK: i64 = 1000;

/// Who waits for an answer.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Asker {
    Driver(Ticket),
    Broker(SessionId, u64),
}

impl Controller {
    /// Every command gets exactly one [`crate::Effect::Answer`].
    pub fn handle_command(&mut self, ticket: Ticket, command: Command, now: Moment) {
        self.advance(now);
        self.run(Asker::Driver(ticket), command);
    }

    pub(crate) fn run(&mut self, asker: Asker, command: Command) {
        if let Asker::Broker(session, _) = asker {
            if !command.is_for_brokers() {
                return self.answer_now(asker, Err(Reason::Policy.because("only the operator may ask for that")));
            } else if self.session(session).is_none_or(|session| !session.admitted) {
                return self.answer_now(asker, Err(Reason::Unavailable.because("the broker is not registered yet")));
            }
        }
        if self.stage != Stage::Active {
            let answer = self.run_while_starting(command);
            return self.answer_now(asker, answer);
        }
        if failover::needs_store(&command) && self.is_store_unusable() {
            return self.answer_now(asker, Err(Reason::Unavailable.because(STORE_IS_BEHIND)));
        }
        if self.outbox.is_full() {
            return self.answer_now(asker, Err(Reason::Unavailable.because("too many commands wait for the store")));
        }
        let is_urgent = self.draft.dirty().is_urgent || command == Command::AllocateProducerIds;
        if let Some(answer) = self.carry_out(asker, command).transpose() {
            self.hold(Held::Answer(asker, answer));
        }
        self.draft.set_urgent(is_urgent);
    }

    /// None if the answer comes later.
    fn carry_out(&mut self, asker: Asker, command: Command) -> Result<Option<Outcome>, Refusal> {
        command.check_format(&self.draft)?;
        let mut outcome = Outcome::Done;
        match command {
            Command::CreateTopic { topic, validate_only } => {
                outcome = self.create_client_topic(topic, validate_only)?
            }
            Command::DeleteTopic(id) => self.delete_client_topic(id)?,
            Command::AllocateProducerIds => {
                self.check_restored()?;
                let first = self.draft.cluster.next_producer_id;
                self.draft.edit_cluster(|cluster| cluster.next_producer_id += PRODUCER_ID_BLOCK);
                outcome = Outcome::ProducerIds(first..first + PRODUCER_ID_BLOCK);
            }
            Command::CreateInternalTopic(name) => self.create_internal_topic(name)?,
            Command::CreatePartitions { topic, count, assignments, validate_only } => {
                self.create_partitions(&topic, count, &assignments, validate_only)?;
            }
            Command::AlterConfig { target, edits, replace, validate_only } => {
                self.alter_config(&target, edits, replace, validate_only)?;
            }
            Command::Elect { kind, partitions } => return self.begin_election(asker, kind, partitions).map(|()| None),
            Command::PreviewUnclean(partitions) => {
                let partitions = partitions.unwrap_or_else(|| self.draft.leaderless().iter().copied().collect());
                outcome =
                    Outcome::UncleanPreview(partitions.iter().filter_map(|id| self.preview_unclean(*id)).collect());
            }
            Command::MovePartitions { moves, allow_replication_factor_change } => {
                outcome = self.move_partitions(moves, allow_replication_factor_change);
            }
            Command::MoveToVolumes { broker, moves } => {
                let results = moves.into_iter().map(|(id, path)| (id, self.move_to_volume(id, broker, &path)));
                outcome = Outcome::Partitions(results.collect());
            }
            Command::AlterAccess(edit) => outcome = self.alter_access(edit)?,
            Command::Configure { config, policy } => {
                outcome = Outcome::Accepted { warnings: configs::check_cluster(&config)? };
                self.set_declared(config, policy);
            }
            Command::DeclareTopic(declaration) => outcome = self.declare_topic(declaration)?,
            Command::ReleaseTopic { resource, delete } => self.release_topic(&resource, delete),
            Command::DeclareReassignment(declaration) => self.declare_reassignment(declaration)?,
            Command::ForgetReassignment(name) => self.forget_reassignment(&name),
            Command::BeginStop(stop) => outcome = self.begin_stop(stop)?,
            Command::EndStop(broker) => self.end_stop(broker),
            Command::DiscardVolumes { broker, claims, validate_only } => {
                self.discard_volumes(broker, claims, validate_only)?;
            }
            Command::WaiveBroker(_) => {
                return Err(Reason::InvalidRequest.because("the controller is active, and waits for no broker"));
            }
            Command::DeclareUser { name, user } => self.declare_user(&name, *user)?,
            Command::RemoveUser(name) => self.draft.put_user(&name, None),
            Command::SetTenants(tenants) => self.set_tenants(tenants)?,
            Command::SetIssuers(issuers) => self.set_issuers(issuers),
            Command::DeclareMirror(name, mirror) => self.declare_mirror(name, *mirror)?,
            Command::RemoveMirror(name) => self.remove_mirror(name),
            Command::EditMirror(name, edits) => outcome = self.edit_mirror(&name, edits)?,
            Command::SetObjectStore(store) => self.set_object_store(store)?,
            Command::Restore(url, backup) => self.restore(url, *backup)?,
            Command::FinishRestore(url) => self.finish_restore(url),
        }
        Ok(Some(outcome))
    }

    fn run_while_starting(&mut self, command: Command) -> Answer {
        match command {
            Command::WaiveBroker(broker) if self.stage.may_write() => {
                if !self.awaited().contains(&broker) && !self.is_split() && !self.startup.waived.contains(&broker) {
                    let awaited = named(&self.awaited());
                    let message = format!("the controller waits for {awaited}, not for broker {broker}");
                    return Err(Reason::InvalidRequest.because(message));
                }
                self.startup.waived.insert(broker);
                self.try_to_start();
                return Ok(Outcome::Done);
            }
            Command::Configure { config, policy } => {
                configs::check_cluster(&config)?;
                self.startup.declared = Some((config, policy));
            }
            _ => {}
        }
        Err(Reason::Unavailable.because(self.why_inactive()))
    }

    pub(crate) fn why_inactive(&self) -> String {
        let awaited = named(&self.awaited());
        match self.stage {
            Stage::Deposed => "another controller has taken over".to_owned(),
            Stage::TooNew => format!("the cluster has a newer format than {}; run a newer release", self.format),
            Stage::Rebuilding if self.is_split() => "the brokers' volumes belong to different clusters".to_owned(),
            Stage::Rebuilding if self.committed.is_none() && self.startup.found.is_empty() => {
                format!("the controller has no state yet, and waits for {awaited}")
            }
            Stage::Rebuilding => format!("the controller is rebuilding its state, and waits for {awaited}"),
            _ if self.awaited().is_empty() => "the controller is taking over".to_owned(),
            Stage::Verifying | Stage::Active => {
                format!(
                    "the controller has just taken over, and waits for half of the brokers; it has not heard from {awaited}"
                )
            }
        }
    }

    fn move_partitions(&mut self, moves: Vec<(PartitionId, Option<Brokers>)>, allow_resize: bool) -> Outcome {
        let claims = self.claims();
        let mut move_one = |id, target: Option<Brokers>| {
            let replicas = self.draft.partition(id).ok_or_else(|| self.unknown_partition(id))?.origin().len();
            if let Some(owner) = claims.get(&id) {
                return Err(Reason::Policy.because(format!("{} is part of reassignment {owner}", self.name(id))));
            }
            let Some(target) = target else { return self.cancel_move(id) };
            self.check_replicas(&target)?;
            self.check_replica_count(id.topic, target.len())?;
            if !allow_resize && target.len() != replicas {
                let message = format!("{} has {replicas} replicas, and the request keeps that number", self.name(id));
                return Err(Reason::InvalidReplicationFactor.because(message));
            }
            self.start_move(id, Move { target, pins: true, ..Move::default() }, &[])
        };
        Outcome::Partitions(moves.into_iter().map(|(id, target)| (id, move_one(id, target))).collect())
    }
}
