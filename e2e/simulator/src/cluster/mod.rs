//! Whole brokers, the controller and Kafka clients, on one thread.
//!
//! A seed draws a cluster and a mix of faults. The production [`paceline_broker::Broker`],
//! [`paceline_controller::Controller`] and [`paceline_planner::next_roll_step`] then run on a simulated clock, network,
//! disk and store, and the checkers look after every step. At last everything is healed, and the cluster must get
//! back to full ISRs and serve its clients.

mod bucket;
mod checkers;
mod clients;
mod control_plane;
mod env;
mod executor;
mod faults;
mod logging;
mod logs;
mod machine;
mod mirroring;
mod network;
mod observer;
mod operator;
mod platform;
mod remote;
mod scenario;
mod socket;
mod source;
mod store;
mod volumes;
mod workload;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use paceline_protocol::Moment;
use tokio::runtime::Builder;

use self::logging::BrokerLog;
use self::scenario::Kind;
use self::world::World;
use crate::{Failure, Tally};

/// Runs one seed. With `trace`, it prints each fault, decision and change to a log, and what the brokers log.
pub fn run(seed: u64, trace: bool) -> Result<Tally, Failure> {
    simulate(seed, trace, Kind::Plain)
}

/// As [`run`], for a cluster that copies its topics from another, and at last promotes them.
pub fn run_mirror(seed: u64, trace: bool) -> Result<Tally, Failure> {
    simulate(seed, trace, Kind::Mirror)
}

/// As [`run`], for a cluster with an object store, from which a second one is then restored.
pub fn run_remote(seed: u64, trace: bool) -> Result<Tally, Failure> {
    simulate(seed, trace, Kind::Remote)
}

fn simulate(seed: u64, trace: bool, kind: Kind) -> Result<Tally, Failure> {
    let simulation = match kind {
        Kind::Plain => "cluster",
        Kind::Mirror => "mirror",
        Kind::Remote => "remote",
    };
    let failure = |at, checker, message| Failure { simulation, seed, at, checker, message };
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
    let runtime = runtime.map_err(|error| failure(Moment(0), "runtime", error.to_string()))?;
    let (_context, log) = (runtime.enter(), Arc::new(BrokerLog::new(trace)));
    let _logging = tracing::subscriber::set_default(log.clone());
    paceline_broker::SPARES.share_among(1);
    let mut world = World::new(seed, trace, kind);
    let run = async {
        world.run().await?;
        let Some(successor) = world.successor(seed, trace) else { return Ok(()) };
        world = successor;
        if seed % 8 == 7 { world.run_on_claimed_prefix().await } else { world.run_restore().await }
    };
    match catch_unwind(AssertUnwindSafe(|| runtime.block_on(tokio::task::unconstrained(run)))) {
        Ok(Ok(())) => {
            let mut tally = log.take_tally();
            tally.merge(&world.env.tally);
            Ok(tally)
        }
        Ok(Err((checker, message))) => Err(failure(world.env.now, checker, message)),
        Err(_) => Err(failure(world.env.now, "panic", "see the message above".into())),
    }
}
