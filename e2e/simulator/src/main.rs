//! Runs a range of seeds, or replays one.

use std::cell::Cell;
use std::process::ExitCode;

use paceline_simulator::{Failure, Tally};

const USAGE: &str = "usage: paceline-simulator [--trace] [--keep-going] [SIMULATION] SEED | FIRST..END";

type Run = fn(u64, bool) -> Result<Tally, Failure>;

/// The first is the default.
const SIMULATIONS: &[(&str, Run)] = &[
    ("cluster", paceline_simulator::cluster::run),
    ("mirror", paceline_simulator::cluster::run_mirror),
    ("remote", paceline_simulator::cluster::run_remote),
    ("storage", paceline_simulator::storage::run),
    ("transactions", paceline_simulator::transactions::run),
    ("groups", paceline_simulator::groups::run),
];

thread_local! {
    static SEED: Cell<u64> = const { Cell::new(0) };
}

fn main() -> ExitCode {
    let mut arguments: Vec<_> = std::env::args().skip(1).collect();
    let mut flag = |name: &str| arguments.extract_if(.., |argument| argument == name).count() > 0;
    let (trace, keep_going) = (flag("--trace"), flag("--keep-going"));
    let named = SIMULATIONS.iter().find(|(name, _)| flag(name));
    let (_, run) = named.unwrap_or(&SIMULATIONS[0]);
    let seeds = match &arguments[..] {
        [seeds] => match seeds.split_once("..") {
            Some((first, end)) => first.parse().ok().zip(end.parse().ok()),
            None => seeds.parse().ok().map(|seed: u64| (seed, seed.saturating_add(1))),
        },
        _ => None,
    };
    let Some((first, end)) = seeds.filter(|(first, end)| first < end) else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };

    // A release build aborts on a panic, so the seed must be printed before that.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        println!("seed {} panics", SEED.get());
        report(panic);
    }));

    let (mut total, mut failures) = (Tally::default(), 0);
    for seed in first..end {
        SEED.set(seed);
        match run(seed, trace) {
            Ok(tally) => total.merge(&tally),
            Err(failure) => {
                println!("{failure}");
                failures += 1;
                if !keep_going {
                    return ExitCode::FAILURE;
                }
            }
        }
    }
    total.0.iter().for_each(|(name, count)| println!("{count:>12}  {name}"));
    println!("{} seeds, {failures} failed", end - first);
    if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
