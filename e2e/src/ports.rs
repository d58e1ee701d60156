//! Ranges of ports that no other test uses.

use std::fs::File;

use crate::wait_for;

/// What `paceline dev` needs.
const WIDTH: u16 = 300;

/// Below the ephemeral range, where no outgoing connection can take the port of a broker that is down.
const FIRST: u16 = 12_000;
const RANGES: u16 = 26;

/// 300 free ports, reserved against other tests, also those of other processes, until this is dropped.
pub struct Ports {
    pub first: u16,
    _lock: File,
}

impl Ports {
    pub fn reserve() -> Self {
        wait_for("a free range of ports", || {
            let start = fastrand::u16(..RANGES);
            (0..RANGES).find_map(|step| Self::try_at(FIRST + (start + step) % RANGES * WIDTH)).ok_or("all are taken")
        })
    }

    fn try_at(first: u16) -> Option<Self> {
        let lock = File::create(std::env::temp_dir().join(format!("paceline-ports-{first}.lock"))).ok()?;
        lock.try_lock().ok()?;
        let free = listening_ports().all(|port| !(first..first + WIDTH).contains(&port));
        free.then_some(Self { first, _lock: lock })
    }
}

/// Read from the kernel's table. A trial bind would leak into a process that another test forks at that moment.
fn listening_ports() -> impl Iterator<Item = u16> {
    const LISTEN: &str = "0A";
    let port = |row: &str| {
        let fields: Vec<_> = row.split_whitespace().collect();
        let (_, port) = fields.get(1)?.split_once(':').filter(|_| fields.get(3) == Some(&LISTEN))?;
        u16::from_str_radix(port, 16).ok()
    };
    ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(move |table| {
        std::fs::read_to_string(table).unwrap_or_default().lines().filter_map(port).collect::<Vec<_>>()
    })
}
