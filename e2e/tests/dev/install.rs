//! The two ways to build from source. Each is a release build, so they run only with `--ignored`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use paceline_e2e::{Client, Ports, repository, run, wait_for};
use rustix::process::{Pid, Signal, kill_process};

/// It has no deadline, and its output shows.
fn build(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?}");
}

/// Spares each of them the build of the dependencies.
fn shared_target() -> PathBuf {
    repository().join("target")
}

fn assert_runs_a_cluster(binary: &Path, folder: &Path) {
    let ports = Ports::reserve();
    let mut dev = Command::new(binary);
    let mut dev =
        dev.args(["dev", "--port", &ports.first.to_string()]).current_dir(folder).stdin(Stdio::null()).spawn().unwrap();
    let client = Client::new(&format!("127.0.0.1:{}", ports.first));
    let outcome = std::panic::catch_unwind(|| {
        wait_for("a healthy cluster", || {
            run(Command::new(binary).args(["status", "--dev"]).current_dir(folder)).result()
        });
        client.create_topic("first", 1, 3, &[]).unwrap();
        client.produce("first", 0, ["hello"]).unwrap();
        client.read_values("first")
    });
    kill_process(Pid::from_child(&dev), Signal::TERM).unwrap();
    dev.wait().unwrap();
    assert_eq!(outcome.unwrap(), ["hello"]);
}

#[test]
#[ignore = "a release build"]
fn cargo_installs_a_working_binary_from_git() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("file://{}", repository().canonicalize().unwrap().display());
    let mut cargo = Command::new("cargo");
    cargo.args(["install", "--locked", "--git", &url, "paceline", "--root", "."]).current_dir(&folder);
    build(cargo.env("CARGO_TARGET_DIR", shared_target()));
    assert_runs_a_cluster(&folder.path().join("bin/paceline"), folder.path());
}

/// The build image is an empty one, with this machine's compilers and crates mounted in it.
#[test]
#[ignore = "a release build"]
fn dockerfile_compiles_a_working_binary() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    let buildah = |arguments: &[&str]| {
        let mut command = Command::new("buildah");
        command.args(["--root", &file("storage"), "--runroot", &file("run"), "--storage-driver", "vfs"]);
        command.args(arguments).env("BUILDAH_ISOLATION", "chroot");
        command
    };
    let toolchain = run(Command::new("rustc").args(["--print", "sysroot"])).ok().trim().to_owned();
    let (cargo_home, target) = (env::var("CARGO_HOME").unwrap(), shared_target().canonicalize().unwrap());
    let target = target.to_str().unwrap();
    fs::create_dir_all(file("base/tmp")).unwrap();
    for link in ["bin", "lib", "lib64"] {
        std::os::unix::fs::symlink(format!("usr/{link}"), file(&format!("base/{link}"))).unwrap();
    }
    let variables = format!("PATH={toolchain}/bin:/usr/bin CARGO_HOME={cargo_home} CARGO_TARGET_DIR={target}");
    fs::write(file("Base"), format!("FROM scratch\nCOPY . /\nENV {variables} CARGO_NET_OFFLINE=true\n")).unwrap();
    build(&mut buildah(&["build", "--file", &file("Base"), "--tag", "localhost/base", &file("base")]));

    let mut image = buildah(&["build", "--pull-never", "--tag", "localhost/paceline"]);
    image.args(["BUILD", "RUNTIME"].map(|stage| format!("--build-arg={stage}_IMAGE=localhost/base")));
    image.args(["/usr", "/etc/alternatives", &toolchain].map(|path| format!("--volume={path}:{path}:ro")));
    image.args([&cargo_home, target].map(|path| format!("--volume={path}:{path}")));
    build(image.arg(repository()));
    let container = run(&mut buildah(&["from", "--pull-never", "localhost/paceline"])).ok();
    let root = run(&mut buildah(&["mount", container.trim()])).ok();
    assert_runs_a_cluster(&Path::new(root.trim()).join("usr/local/bin/paceline"), folder.path());
}
