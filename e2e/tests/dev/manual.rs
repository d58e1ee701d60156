//! The manual's commands and examples work as they are printed.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use paceline_e2e::{Cluster, binary, repository, run};

/// The shell blocks of a page that speak to a `dev` cluster, without the line that starts it.
fn dev_commands(page: &str) -> String {
    let text = fs::read_to_string(repository().join(page)).unwrap();
    let blocks = text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let shell = blocks.filter(|(language, _)| ["", "sh", "bash"].contains(language)).map(|(_, body)| body);
    let for_dev =
        shell.filter(|body| ["--dev", "127.0.0.1:9092", "localhost:9092"].iter().any(|sign| body.contains(sign)));
    let starts_it =
        |line: &&str| ["-- dev", "paceline dev"].iter().any(|sign| line.split('#').next().unwrap().contains(sign));
    for_dev.flat_map(str::lines).filter(|line| !starts_it(line)).map(|line| format!("{line}\n")).collect()
}

fn run_page(page: &str) -> String {
    let script = dev_commands(page);
    assert!(script.contains("--dev"), "{page} has no commands for dev");
    let cluster = Cluster::start();
    let folder = cluster.scratch();
    symlink(cluster.dir(), folder.join("paceline-data")).unwrap();
    symlink(repository().join("manifests"), folder.join("manifests")).unwrap();
    fs::create_dir_all(folder.join("target/release")).unwrap();
    symlink(binary(), folder.join("target/release/paceline")).unwrap();

    // The binary under test stands in for the one that Cargo would build.
    let prelude = r#"PATH="$PWD/target/release:$PATH"
        cargo() { while [ "$1" != -- ] && shift; do :; done; if shift; then paceline "$@"; fi; }"#;
    let script = format!("{prelude}\n{}", script.replace(":9092", &format!(":{}", cluster.port())));
    run(Command::new("bash").args(["-euxo", "pipefail", "-c", &script]).current_dir(folder)).ok()
}

#[test]
fn commands_of_the_readme_work() {
    assert!(run_page("README.md").contains("Healthy"));
}

#[test]
fn commands_of_the_page_on_the_cli_work() {
    assert!(run_page("docs/cli.md").contains("OK: "));
}

#[test]
fn commands_of_the_page_on_operations_work() {
    let printed = run_page("docs/operations.md");
    assert!(printed.contains("\thello\n") && printed.contains("Reset 6 offsets"), "{printed}");
}

#[test]
fn every_example_applies() {
    let cluster = Cluster::start();
    let examples = repository().join("manifests/examples");
    let applied = cluster.cli(&["apply", "--wait", "-f", examples.to_str().unwrap()]).ok();
    let texts = fs::read_dir(examples).unwrap().map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap());
    let for_dev =
        |text: String| text.lines().filter(|line| ["kind: Topic", "kind: Reassignment"].contains(line)).count();
    let expected: usize = texts.map(for_dev).sum();
    assert!(expected > 0);
    assert_eq!(applied.lines().filter(|line| line.contains(" ready")).count(), expected, "{applied}");
}
