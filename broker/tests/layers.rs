//! Imports run one way, and only `process` reaches the machine.

use std::fs;
use std::path::{Path, PathBuf};

/// From the lowest. A module may import only from those before it.
const LAYERS: [&str; 15] = [
    "platform",
    "traffic",
    "metrics",
    "rpc",
    "replicas",
    "remote",
    "maintenance",
    "coordinators",
    "replication",
    "mirror",
    "control",
    "kafka",
    "queries",
    "broker",
    "process",
];

/// What would escape the simulator.
const MACHINE: [&str; 8] =
    ["tokio::spawn", "spawn_blocking", "JoinSet", "thread::spawn", "thread::sleep", "std::fs", "SystemTime", "new_v4"];

/// Logins happen on a real socket, before a connection reaches the broker.
const LOGINS: &str = "kafka/security";

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().flat_map(|entry| sources(&entry.path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

#[test]
fn modules_import_only_from_lower_layers() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for path in sources(&root).into_iter().filter(|path| !path.ends_with("lib.rs")) {
        let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
        let layer = LAYERS.iter().position(|layer| name.starts_with(layer)).expect(name);
        let text = fs::read_to_string(&path).unwrap();
        let code = text.split("#[cfg(test)]").next().unwrap();
        for import in code.split("crate::").skip(1) {
            let is_lower = LAYERS[..=layer].iter().any(|lower| import.starts_with(lower));
            assert!(is_lower, "{name} imports {}", import.lines().next().unwrap());
        }
        let escape = MACHINE.iter().find(|call| code.contains(*call));
        assert!(escape.is_none() || name.starts_with("process") || name.starts_with(LOGINS), "{name} uses {escape:?}");
    }
}
