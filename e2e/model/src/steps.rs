//! The steps that anyone may take. A message that is lost or late is a step that is taken never, or later.

use crate::state::{Broker, Controller, Metadata, Proposal, State, Stored, Voters, Way};
use crate::{Failover, Flaw};

/// What an active controller decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Anything that keeps partitions available.
    Elect,
    /// Names the other controller as its standby, or none if there is one.
    ChangeStandby,
    /// To the first so many brokers, with the IDs that they have now.
    ChangeVoters(usize),
    DropFormerVoters,
}

/// The first field is a controller, and a second number is a broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    TakeOver(usize),
    StartWithoutStore(usize, usize),
    Withdraw(usize),
    Promise(usize, usize),
    Adopt(usize),
    Decide(usize, Decision, Way),
    Accept(usize, usize),
    Commit(usize),
    GiveUp(usize),
    CatchUp(usize),
    Land { write: usize },
    Wipe { broker: usize },
    StoreGoesDown,
}

impl Failover {
    /// Every step that might be possible.
    pub(crate) fn steps(&self, state: &State) -> Vec<Step> {
        let (brokers, mut steps) = (0..state.brokers.len(), vec![Step::StoreGoesDown]);
        steps.extend((0..state.writes.len()).map(|write| Step::Land { write }));
        // The others are no different from the last.
        steps.extend([0, brokers.end - 1].map(|broker| Step::Wipe { broker }));
        for (me, controller) in state.controllers.iter().enumerate() {
            steps.push(Step::TakeOver(me));
            let each = |step: fn(usize, usize) -> Step| brokers.clone().map(move |broker| step(me, broker));
            match controller {
                Controller::Standby => steps.extend(each(Step::StartWithoutStore).chain([Step::Withdraw(me)])),
                Controller::Withdrawn => {}
                Controller::Starting { .. } => steps.extend(each(Step::Promise).chain([Step::Adopt(me)])),
                Controller::Active { proposal: Some(_), .. } => {
                    steps.extend(each(Step::Accept).chain([Step::Commit(me), Step::GiveUp(me)]));
                }
                Controller::Active { .. } => {
                    let others = [Decision::Elect, Decision::ChangeStandby, Decision::DropFormerVoters];
                    for decision in [1, brokers.end].map(Decision::ChangeVoters).into_iter().chain(others) {
                        steps.extend([Way::Store, Way::Brokers].map(|way| Step::Decide(me, decision, way)));
                    }
                    steps.push(Step::CatchUp(me));
                }
            }
        }
        steps
    }

    /// None if it is not possible.
    pub(crate) fn take(&self, state: &mut State, step: Step) -> Option<()> {
        match step {
            Step::TakeOver(me) => self.take_over(state, me),
            Step::StartWithoutStore(me, broker) => self.start_without_store(state, me, broker),
            Step::Withdraw(me) => withdraw(state, me),
            Step::Promise(me, broker) => self.promise(state, me, broker),
            Step::Adopt(me) => self.adopt(state, me),
            Step::Decide(me, decision, way) => self.decide(state, me, decision, way),
            Step::Accept(me, broker) => self.accept(state, me, broker),
            Step::Commit(me) => self.commit(state, me),
            Step::GiveUp(me) => self.give_up(state, me),
            Step::CatchUp(me) => {
                let Controller::Active { epoch, committed, .. } = state.controllers[me] else { return None };
                self.write(state, epoch, committed.filter(|it| *it != state.store.metadata)?);
                Some(())
            }
            Step::Land { write } => land(state, write),
            Step::Wipe { broker } => (self.wipes && state.brokers.iter().all(|broker| broker.id == 0))
                .then(|| state.brokers[broker] = Broker { id: 1, promised: 0, accepted: None }),
            Step::StoreGoesDown => (self.store_goes_down && !state.is_store_down).then(|| {
                state.is_store_down = true;
                if self.has(Flaw::StopsWithoutLease) {
                    state.controllers[0] = Controller::Withdrawn;
                }
            }),
        }
    }

    fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    fn has_half(&self, metadata: &Metadata, among: Voters) -> bool {
        self.voter_sets(metadata).all(|voters| voters.common(among).len() * 2 >= voters.len())
    }

    fn has_majority(&self, metadata: &Metadata, among: Voters) -> bool {
        self.voter_sets(metadata).all(|voters| voters.common(among).len() * 2 > voters.len())
    }

    fn voter_sets(&self, metadata: &Metadata) -> impl Iterator<Item = Voters> {
        metadata.former_voters.filter(|_| !self.has(Flaw::ForgetsFormerVoters)).into_iter().chain([metadata.voters])
    }

    fn id_of(&self, broker: &Broker) -> u8 {
        if self.has(Flaw::CountsWipedBroker) { 0 } else { broker.id }
    }

    fn take_over(&self, state: &mut State, me: usize) -> Option<()> {
        (state.takeovers < self.takeovers && !state.is_store_down).then_some(())?;
        let loaded = Some(state.store.metadata);
        let epoch = state.store.writer_epoch.max(state.store.metadata.reserved_epoch) + 1;
        (state.store.writer_epoch, state.takeovers) = (epoch, state.takeovers + 1);
        state.writes.clear();
        state.controllers[me] = Controller::Starting { epoch, loaded, newest: loaded, promised_by: Voters::default() };
        Some(())
    }

    fn start_without_store(&self, state: &mut State, me: usize, broker: usize) -> Option<()> {
        let (_, mut epoch) = state.brokers[broker].accepted?.standby.filter(|(named, _)| usize::from(*named) == me)?;
        if self.has(Flaw::ChoosesOwnEpoch) {
            epoch += 1;
        }
        (!self.has(Flaw::NoEpochInAdvance)).then(|| {
            state.controllers[me] =
                Controller::Starting { epoch, loaded: None, newest: None, promised_by: Voters::default() };
        })
    }

    fn promise(&self, state: &mut State, me: usize, index: usize) -> Option<()> {
        let Controller::Starting { epoch, newest, promised_by, .. } = &mut state.controllers[me] else { return None };
        let broker = Some(&mut state.brokers[index]).filter(|broker| broker.promised <= *epoch)?;
        if !self.has(Flaw::PromisesNothing) {
            broker.promised = *epoch;
        }
        *promised_by = promised_by.with(index, self.id_of(broker));
        if broker.accepted.map(|it| it.version) > newest.map(|it| it.version) {
            *newest = broker.accepted;
        }
        Some(())
    }

    fn adopt(&self, state: &mut State, me: usize) -> Option<()> {
        let Controller::Starting { epoch, loaded, newest, promised_by } = state.controllers[me] else { return None };
        let newest = loaded.filter(|_| self.has(Flaw::TrustsStore)).or(newest)?;
        let is_named = newest.standby == Some((me as u8, epoch - u8::from(self.has(Flaw::ChoosesOwnEpoch))))
            || self.has(Flaw::IgnoresReplacement);
        let may_start = loaded
            .map_or(is_named && self.has_majority(&newest, promised_by), |loaded| self.has_half(&loaded, promised_by));
        may_start.then_some(())?;
        let version = (epoch, newest.version.1 + 1);
        let metadata = Metadata { version, standby: None, reserved_epoch: newest.reserved_epoch.max(epoch), ..newest };
        let way = if loaded.is_some() { Way::Store } else { Way::Brokers };
        let proposal = Proposal {
            metadata,
            way,
            needs_store: way == Way::Store,
            is_stored: false,
            accepted_by: Voters::default(),
        };
        state.controllers[me] =
            Controller::Active { epoch, sequence: version.1, committed: None, proposal: Some(proposal) };
        if way == Way::Store {
            self.write(state, epoch, metadata);
        }
        if self.has(Flaw::DoesNotCommitAgain) {
            note_committed(state, &newest);
        }
        Some(())
    }

    fn decide(&self, state: &mut State, me: usize, decision: Decision, way: Way) -> Option<()> {
        let Controller::Active { epoch, sequence, committed, .. } = state.controllers[me] else { return None };
        let mut metadata = committed.filter(|_| state.decisions < self.decisions)?;
        let is_change_of_voters = matches!(decision, Decision::ChangeVoters(_) | Decision::DropFormerVoters);
        let needs_store = decision != Decision::Elect && !(is_change_of_voters && self.has(Flaw::VotersSkipStore));
        let is_store_level = state.store == Stored { metadata, writer_epoch: epoch };
        (if way == Way::Store { is_store_level } else { !needs_store }).then_some(())?;
        match decision {
            Decision::Elect => {}
            Decision::ChangeStandby if metadata.standby.take().is_some() => {}
            Decision::ChangeStandby => {
                (state.controllers[1 - me] == Controller::Standby).then_some(())?;
                metadata.reserved_epoch += 1;
                metadata.standby = Some((1 - me as u8, metadata.reserved_epoch));
            }
            Decision::ChangeVoters(count) => {
                let ids = state.brokers.iter().map(|broker| self.id_of(broker)).enumerate().take(count);
                let voters = ids.fold(Voters::default(), |voters, (broker, id)| voters.with(broker, id));
                (metadata.former_voters.is_none() && voters != metadata.voters).then_some(())?;
                (metadata.former_voters, metadata.voters) = (Some(metadata.voters), voters);
            }
            Decision::DropFormerVoters => drop(metadata.former_voters.take()?),
        }
        (metadata.version, metadata.decisions) = ((epoch, sequence + 1), metadata.decisions | 1 << state.decisions);
        state.decisions += 1;
        let proposal = Some(Proposal { metadata, way, needs_store, is_stored: false, accepted_by: Voters::default() });
        state.controllers[me] = Controller::Active { epoch, sequence: sequence + 1, committed, proposal };
        if way == Way::Store {
            self.write(state, epoch, metadata);
        }
        Some(())
    }

    /// A write over that of a later controller is refused.
    fn write(&self, state: &mut State, epoch: u8, metadata: Metadata) {
        let write = Stored { metadata, writer_epoch: epoch };
        if (state.store.writer_epoch <= epoch || self.has(Flaw::OverwritesLaterEpoch))
            && let Err(position) = state.writes.binary_search(&write)
        {
            state.writes.insert(position, write);
        }
    }

    fn accept(&self, state: &mut State, me: usize, index: usize) -> Option<()> {
        let Controller::Active { epoch, proposal: Some(proposal), .. } = &mut state.controllers[me] else {
            return None;
        };
        let broker = &mut state.brokers[index];
        let is_newer = broker.accepted.is_none_or(|accepted| accepted.version <= proposal.metadata.version);
        (broker.promised <= *epoch && is_newer && (proposal.is_stored || !proposal.needs_store)).then_some(())?;
        (broker.promised, broker.accepted) = (*epoch, Some(proposal.metadata));
        proposal.accepted_by = proposal.accepted_by.with(index, self.id_of(broker));
        Some(())
    }

    fn commit(&self, state: &mut State, me: usize) -> Option<()> {
        let Controller::Active { epoch, sequence, committed, proposal } = state.controllers[me] else { return None };
        let Proposal { metadata, way, is_stored, accepted_by, .. } = proposal?;
        let before = committed.unwrap_or(metadata);
        let has_standby =
            before.standby.is_some_and(|(named, _)| state.controllers[usize::from(named)] != Controller::Withdrawn);
        let is_committed = match way {
            Way::Store if has_standby && !self.has(Flaw::StoreSuffices) => {
                is_stored && self.has_half(&before, accepted_by)
            }
            Way::Store => is_stored,
            Way::Brokers if self.has(Flaw::HalfSuffices) => self.has_half(&before, accepted_by),
            Way::Brokers => self.has_majority(&before, accepted_by),
        };
        is_committed.then_some(())?;
        state.controllers[me] = Controller::Active { epoch, sequence, committed: Some(metadata), proposal: None };
        state.has_gone_on[me] |= state.is_store_down && way == Way::Brokers && committed.is_some();
        note_committed(state, &metadata);
        Some(())
    }

    /// Its write may still land, and brokers may hold it. So its position is never used again.
    fn give_up(&self, state: &mut State, me: usize) -> Option<()> {
        let Controller::Active { sequence, committed: Some(_), proposal, .. } = &mut state.controllers[me] else {
            return None;
        };
        proposal.take().filter(|proposal| !proposal.needs_store || proposal.accepted_by == Voters::default())?;
        *sequence -= u8::from(self.has(Flaw::ReusesPosition));
        Some(())
    }
}

/// It makes a difference only to a commit that waits.
fn withdraw(state: &mut State, me: usize) -> Option<()> {
    let Controller::Active { committed, proposal, .. } = state.controllers[1 - me] else { return None };
    (committed?.standby.is_some() && proposal?.is_stored).then(|| state.controllers[me] = Controller::Withdrawn)
}

fn land(state: &mut State, write: usize) -> Option<()> {
    state.store = Some(state.writes[write]).filter(|_| !state.is_store_down)?;
    state.writes.clear();
    for controller in &mut state.controllers {
        if let Controller::Active { proposal: Some(proposal), .. } = controller {
            proposal.is_stored |= proposal.metadata == state.store.metadata;
        }
    }
    Some(())
}

fn note_committed(state: &mut State, metadata: &Metadata) {
    let mut both = [state.committed, (metadata.version, metadata.decisions)];
    both.sort_unstable();
    let [(one, earlier), (other, later)] = both;
    state.has_undone |= earlier & later != earlier || (one == other && earlier != later);
    state.committed = (other, later);
}
