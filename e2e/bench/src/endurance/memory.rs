//! The RSS of each process over time.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::cluster::{Cluster, cpu_seconds, largest_rss_mib};
use crate::table;

const PROCESSES: [&str; 4] = ["broker 0", "broker 1", "broker 2", "controller"];
const SAMPLES: u32 = 240;
const SAMPLES_A_LINE: u32 = 8;
const FLAT_RATIO: f64 = 1.1;

pub struct History {
    /// At equal intervals, in MiB.
    samples: Vec<Vec<f64>>,
    /// Of the cluster and this process together.
    core_share: f64,
}

fn pids(cluster: &Cluster) -> Result<Vec<i32>> {
    Ok(cluster.pids()?.into_iter().chain([cluster.controller_pid()?]).collect())
}

/// Prints as it goes. It fails if a process is restarted, which would hide what that had leaked.
pub fn watch(cluster: &Cluster, time: Duration) -> Result<History> {
    let (watched, began, mut samples) = (pids(cluster)?, Instant::now(), Vec::new());
    println!("RSS in MiB\n{:>8}{}", "minute", PROCESSES.map(|name| format!("{name:>12}")).concat());
    for number in 1..=SAMPLES {
        thread::sleep((time * number / SAMPLES).saturating_sub(began.elapsed()));
        ensure!(pids(cluster).is_ok_and(|pids| pids == watched), "a process ended after {:.0?}", began.elapsed());
        let sample = watched.iter().map(|pid| largest_rss_mib(&[*pid])).collect::<Result<Vec<_>>>()?;
        if number.is_multiple_of(SAMPLES_A_LINE) {
            let columns = String::from_iter(sample.iter().map(|mib| format!("{mib:>12.1}")));
            println!("{:>8.1}{columns}", began.elapsed().as_secs_f64() / 60.0);
        }
        samples.push(sample);
    }
    let seconds = watched.into_iter().chain([std::process::id() as i32]).map(cpu_seconds).sum::<Result<f64>>()?;
    Ok(History { samples, core_share: seconds / began.elapsed().as_secs_f64() })
}

impl History {
    /// The first quarter is left out, since state builds up until it begins to expire.
    pub fn print(&self) {
        let quarters = Vec::from_iter(self.samples.chunks(SAMPLES as usize / 4));
        let rows = PROCESSES.iter().enumerate().map(|(process, name)| {
            let [second, last] = [1, 3].map(|quarter| table::median(quarters[quarter].iter().map(|all| all[process])));
            let (ratio, verdict) = (last / second, if last / second <= FLAT_RATIO { "yes" } else { "NO" });
            [
                name.to_string(),
                format!("{second:.1} MiB"),
                format!("{last:.1} MiB"),
                format!("{ratio:.3}"),
                verdict.into(),
            ]
        });
        println!();
        table::print(["Median RSS", "Second quarter", "Last quarter", "Ratio", &format!("At most {FLAT_RATIO}")], rows);
        println!("The cluster and the load used {:.1}% of a core.", self.core_share * 100.0);
    }
}
