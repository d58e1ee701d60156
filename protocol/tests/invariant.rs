//! What a broken invariant says, and what it does to the process.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use paceline_protocol::invariant;

const SIGABRT: i32 = 6;

#[test]
fn facts_are_not_evaluated_while_the_invariant_holds() {
    let mut facts = [1, 2].into_iter();
    invariant!(facts.len() == 2, "no fact is taken", facts.next());
    assert_eq!(facts.len(), 2);
}

/// Runs itself again in a process of its own, which breaks an invariant on a thread that nobody waits for.
#[test]
fn broken_invariant_names_itself_and_ends_the_process() {
    if std::env::var_os("BREAK_INVARIANT").is_some() {
        invariant::abort_on_panic();
        let (start, end) = (7, 3);
        let _ = std::thread::spawn(move || invariant!(start <= end, "a log ends after it starts", start, end)).join();
        return;
    }
    let folder = std::env::temp_dir();
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--nocapture", "broken_invariant_names_itself"])
        .env("BREAK_INVARIANT", "1")
        .current_dir(folder)
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(said.contains("broken invariant: a log ends after it starts; start = 7; end = 3"), "{said}");
    assert!(said.contains(file!()), "{said}");
    assert_eq!(output.status.signal(), Some(SIGABRT));
}
