//! A private network of hosts, each a network namespace on a bridge. It has no link to the outside.

use std::io::Read;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use paceline_e2e::{run, run_with_input, wait_until};

/// In the sandbox, holds the folder for the run's files.
const FOLDER_VARIABLE: &str = "PACELINE_SANDBOX";
const BRIDGE_ADDRESS: &str = "192.0.2.254";

/// Runs this program again with a network, mounts and processes of its own, and calls `body` there. However that
/// ends, the kernel removes all that it made.
pub fn in_sandbox(body: impl FnOnce(&Network)) -> ExitCode {
    if let Some(folder) = std::env::var_os(FOLDER_VARIABLE).filter(|_| std::process::id() == 1) {
        // The first process of a namespace ignores Ctrl-C, so it watches the pipe from outside instead.
        std::thread::spawn(|| {
            let _ = std::io::stdin().read(&mut [0]);
            std::process::exit(1);
        });
        body(&Network::build(Path::new(&folder)));
        return ExitCode::SUCCESS;
    }
    let mut folder = tempfile::Builder::new().prefix("paceline-faults-").tempdir().unwrap();
    let mut unshare = Command::new("unshare");
    if !rustix::process::geteuid().is_root() {
        unshare.arg("--map-root-user");
    }
    unshare.args(["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    unshare.arg(std::env::current_exe().unwrap()).args(std::env::args_os().skip(1));
    let mut child = unshare.env(FOLDER_VARIABLE, folder.path()).stdin(Stdio::piped()).spawn().expect("unshare");
    let _lifeline = child.stdin.take();
    if child.wait().unwrap().success() {
        return ExitCode::SUCCESS;
    }
    folder.disable_cleanup(true);
    eprintln!("The logs are kept in {}", folder.path().display());
    ExitCode::FAILURE
}

/// Runs a command line whose words hold no spaces.
#[track_caller]
fn system(line: &str) {
    let mut words = line.split(' ');
    run(Command::new(words.next().unwrap()).args(words)).ok();
}

/// The bridge, on which the clients in this process have an address too.
pub struct Network<'a> {
    pub folder: &'a Path,
}

impl<'a> Network<'a> {
    fn build(folder: &'a Path) -> Self {
        system("mount -t tmpfs tmpfs /run");
        system("ip link set lo up");
        for bridge in ["near", "far"] {
            system(&format!("ip link add name {bridge} up type bridge"));
        }
        system(&format!("ip address add {BRIDGE_ADDRESS}/24 dev near"));
        Self { folder }
    }

    pub fn address(host: usize) -> String {
        format!("192.0.2.{}", host + 1)
    }

    /// Adds a host, on this side of the slow link or on the other.
    pub fn add_host(&self, host: usize, far: bool) {
        let (name, bridge) = (format!("host{host}"), if far { "far" } else { "near" });
        system(&format!("ip netns add {name}"));
        system(&format!("ip link add name {name} up master {bridge} type veth peer name eth0 netns {name}"));
        system(&format!("ip -n {name} address add {}/24 dev eth0", Self::address(host)));
        system(&format!("ip -n {name} link set eth0 up"));
        system(&format!("ip -n {name} link set lo up"));
    }

    /// A command that runs on `host`. The process that it starts becomes the program itself.
    pub fn on(host: usize, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net=/run/netns/host{host}")).arg(program);
        command
    }

    fn drop_packets(host: usize, hook: &str, which: &str) {
        let rules = format!(
            "add table ip faults\n\
             add chain ip faults {hook} {{ type filter hook {hook} priority 0; }}\n\
             add rule ip faults {hook} {which} drop\n"
        );
        run_with_input(Self::on(host, "nft").args(["-f", "-"]), rules).ok();
    }

    /// Has `host` drop, without a word, all that arrives from `others`.
    pub fn deafen(&self, host: usize, others: &[usize]) {
        for other in others {
            Self::drop_packets(host, "input", &format!("ip saddr {}", Self::address(*other)));
        }
    }

    /// Cuts `host` off from `others`, both ways.
    pub fn cut(&self, host: usize, others: &[usize]) {
        self.deafen(host, others);
        others.iter().for_each(|other| self.deafen(*other, &[host]));
    }

    /// Cuts one port of `host` off from the bridge's own address, both ways.
    pub fn cut_port(&self, host: usize, port: u16) {
        Self::drop_packets(host, "prerouting", &format!("ip saddr {BRIDGE_ADDRESS} tcp dport {port}"));
        Self::drop_packets(host, "postrouting", &format!("ip daddr {BRIDGE_ADDRESS} tcp sport {port}"));
    }

    pub fn mend(&self, host: usize) {
        run(Self::on(host, "nft").args(["flush", "ruleset"])).ok();
    }

    /// Joins the two bridges by a link that delays each direction. It is made in user space, since not every kernel
    /// has netem.
    pub fn connect_far_side(&self, delay_ms: u32) {
        for bridge in ["near", "far"] {
            system(&format!("ip tuntap add mode tap name {bridge}-end"));
            system(&format!("ip link set {bridge}-end up master {bridge}"));
        }
        system("vde_switch --daemon --hub --tap far-end --sock /run/switch");
        wait_until("the switch", || Path::new("/run/switch/ctl").exists());
        let mut filter = Command::new("wirefilter");
        filter.args(["-v", "/run/switch:tap://near-end", "-d", &delay_ms.to_string()]);
        // It ends with its input, so that is left open.
        std::mem::forget(filter.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().expect("wirefilter").stdin.take());
    }
}
