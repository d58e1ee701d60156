//! A model of the two ways to commit a decision, small enough to check in every order.
//!
//! It has two controllers, a few brokers, and a store whose writes may land late or never. Controllers crash and start
//! again, and one broker's volume is wiped. `docs/failover.md` has the rules, and each [`Flaw`] breaks one.

mod state;
mod steps;
#[cfg(test)]
mod tests;

use stateright::{Checker, Model, Property};

use self::state::{Broker, Controller, Metadata, State, Stored, Voters};
use self::steps::Step;

pub const NOTHING_IS_UNDONE: &str = "no committed decision is undone";
pub const ACTIVE_GOES_ON: &str = "the active controller decides while the store is down";
pub const STANDBY_GOES_ON: &str = "the standby decides while the store is down";

/// One way to break a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    ChoosesOwnEpoch,
    NoEpochInAdvance,
    StopsWithoutLease,
    HalfSuffices,
    VotersSkipStore,
    PromisesNothing,
    TrustsStore,
    DoesNotCommitAgain,
    CountsWipedBroker,
    ReusesPosition,
    OverwritesLaterEpoch,
    StoreSuffices,
    IgnoresReplacement,
    ForgetsFormerVoters,
}

/// The model, and the bounds of one check.
#[derive(Clone, Copy, Debug)]
pub struct Failover {
    /// At most 4.
    pub brokers: usize,
    /// Each attempt counts, also one that is given up.
    pub decisions: u8,
    /// Through the store. The standby can start without it besides.
    pub takeovers: u8,
    pub wipes: bool,
    /// For good. Safety does not need this, since no write need ever land.
    pub store_goes_down: bool,
    pub flaw: Option<Flaw>,
}

/// What a check has found.
#[derive(Debug)]
pub struct Findings {
    pub states: usize,
    /// The steps that undo a committed decision.
    pub counterexample: Option<String>,
    /// What no order of steps leads to.
    pub stalls: Vec<&'static str>,
}

impl Failover {
    /// Visits every state, or stops at the first counterexample.
    pub fn check(self) -> Findings {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let checker = self.checker().threads(threads).spawn_dfs().join();
        let counterexample = checker.discovery(NOTHING_IS_UNDONE).map(|path| format!("{:?}", path.into_actions()));
        let mut stalls = vec![ACTIVE_GOES_ON, STANDBY_GOES_ON];
        stalls.retain(|name| self.store_goes_down && checker.discovery(name).is_none());
        Findings { states: checker.unique_state_count(), counterexample, stalls }
    }
}

impl Model for Failover {
    type State = State;
    type Action = Step;

    /// Controller 0 is active, with or without a standby.
    fn init_states(&self) -> Vec<State> {
        let voters = (0..self.brokers).fold(Voters::default(), |voters, broker| voters.with(broker, 0));
        let state = |standby| {
            let metadata = Metadata { version: (1, 0), voters, standby, reserved_epoch: 2, ..Metadata::default() };
            let active = Controller::Active { epoch: 1, sequence: 0, committed: Some(metadata), proposal: None };
            State {
                store: Stored { metadata, writer_epoch: 1 },
                is_store_down: false,
                writes: Default::default(),
                brokers: (0..self.brokers).map(|_| Broker { id: 0, promised: 1, accepted: Some(metadata) }).collect(),
                controllers: [active, Controller::Standby],
                committed: Default::default(),
                has_undone: false,
                decisions: 0,
                takeovers: 0,
                has_gone_on: [false; 2],
            }
        };
        vec![state(None), state(Some((1, 2)))]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Step>) {
        actions.extend(self.steps(state));
    }

    fn next_state(&self, state: &State, step: Step) -> Option<State> {
        let mut next = state.clone();
        self.take(&mut next, step).map(|()| next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let mut properties = vec![Property::always(NOTHING_IS_UNDONE, |_, state: &State| !state.has_undone)];
        if self.store_goes_down {
            properties.push(Property::sometimes(ACTIVE_GOES_ON, |_, state: &State| state.has_gone_on[0]));
            properties.push(Property::sometimes(STANDBY_GOES_ON, |_, state: &State| state.has_gone_on[1]));
        }
        properties
    }
}
