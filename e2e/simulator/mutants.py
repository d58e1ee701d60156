#!/usr/bin/env python3
"""Breaks each rule of mutants.toml in turn, and shows what catches it.

The simulated crates are copied to a scratch folder, and every break is patched in behind a switch that is read at run
time, so one build serves them all. A break is tried against the simulator, and then against the scenario tests.
Where an invariant stops a simulation, that runs again without invariants, to show whether a checker notices too.
The output is a Markdown table, and the exit status is 1 if any break goes unnoticed.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import tomllib

ROOT = Path(__file__).resolve().parents[2]
CRATES = [
    "protocol",
    "protocol/journal",
    "protocol/rpc",
    "protocol/storage",
    "broker",
    "broker/coordinator",
    "broker/lifecycle",
    "broker/log",
    "broker/mirror",
    "broker/records",
    "broker/remote",
    "broker/replica",
    "broker/wire",
    "operator/planner",
    "operator/controller",
    "e2e/simulator",
]
TESTED = [
    f"paceline-{name}"
    for name in ("coordinator", "lifecycle", "log", "mirror", "remote", "replica", "controller", "planner")
]
BUSY_DEPENDENCIES = ["arc-swap", "bytes", "crc-fast", "fastrand", "parking_lot", "rmp", "tokio", "zstd-sys"]
PROFILE = """
[profile.dev]
debug = false
debug-assertions = false
overflow-checks = true
incremental = false
opt-level = 2

[profile.dev.package]
"*".opt-level = 0
"""
SWITCH = """
pub fn mutant(number: usize) -> bool {
    static CHOSEN: std::sync::OnceLock<Option<usize>> = std::sync::OnceLock::new();
    *CHOSEN.get_or_init(|| std::env::var("MUTANT").ok()?.parse().ok()) == Some(number)
}

pub fn checks_invariants() -> bool {
    static CHECKS: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
    *CHECKS.get_or_init(|| std::env::var_os("NO_INVARIANTS").is_none())
}
"""


@dataclass
class Mutant:
    """One way to break one rule."""

    number: int
    name: str
    rule: str
    file: str
    find: str
    becomes: str
    after: str = ""
    simulation: str = "cluster"


def loosely(code: str) -> str:
    """A pattern for this code, however it is formatted."""
    return r",?\s*".join(re.escape(token) for token in re.findall(r"\w+|\S", code))


def patch(source: str, mutants: list[Mutant]) -> str:
    """Wraps each mutant's expression in its switch. One expression may lie within another."""
    insertions = []
    for mutant in mutants:
        found = list(re.finditer(rf"{loosely(mutant.after)}\s*({loosely(mutant.find)})", source))
        if len(found) != 1:
            sys.exit(f"{mutant.name}: its expression occurs {len(found)} times in {mutant.file}; update mutants.toml")
        start, end = found[0].span(1)
        crate = "crate" if mutant.file.startswith("protocol/src/") else "paceline_protocol"
        insertions.append((start, -end, f"(if {crate}::mutant({mutant.number}) {{ {mutant.becomes} }} else {{ "))
        insertions.append((end, 0, " })"))
    for position, _, text in sorted(insertions, reverse=True):
        source = source[:position] + text + source[position:]
    return source


def prepare(scratch: Path, mutants: list[Mutant]) -> None:
    """Writes the patched copy, and leaves unchanged files alone so that a second run builds little."""
    members = f"members = {json.dumps(CRATES)}"
    manifest = re.sub(r"(?m)^default-members.*\n", "", (ROOT / "Cargo.toml").read_text())
    manifest = re.sub(r"(?ms)^members = \[.*?\]", members, manifest).partition("[profile.")[0]
    manifest += PROFILE + "".join(f"{name}.opt-level = 2\n" for name in BUSY_DEPENDENCIES)
    files = {"Cargo.toml": manifest.replace("[workspace.lints.rust]", "[workspace.lints.rust]\nwarnings = 'allow'")}
    for crate in CRATES:
        sources = [path for folder in ("src", "tests") for path in (ROOT / crate / folder).rglob("*.rs")]
        generators = [*(ROOT / crate).glob("build.rs"), *(ROOT / crate).glob("proto/**/*.proto")]
        for path in [ROOT / crate / "Cargo.toml", *sources, *generators]:
            name = str(path.relative_to(ROOT))
            files[name] = patch(path.read_text(), [mutant for mutant in mutants if mutant.file == name])
    for mutant in mutants:
        if mutant.file not in files:
            sys.exit(f"{mutant.name}: there is no {mutant.file}; update mutants.toml")
    files["protocol/src/lib.rs"] += SWITCH
    macro = files["protocol/src/invariant.rs"]
    if macro.count("if !$condition") != 1:
        sys.exit("the `invariant!` macro has changed; update mutants.py")
    files["protocol/src/invariant.rs"] = macro.replace("!$condition", "!$condition && $crate::checks_invariants()")
    for stale in [path for crate in CRATES for path in (scratch / crate).rglob("*.rs")]:
        if str(stale.relative_to(scratch)) not in files:
            stale.unlink()
    for name, text in files.items():
        path = scratch / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
    (scratch / "Cargo.lock").write_text((ROOT / "Cargo.lock").read_text())


def build(scratch: Path, arguments: list[str]) -> dict[str, str]:
    """Runs cargo, and returns the programs that it made, each with the folder of its crate."""
    command = ["cargo", *arguments, "--quiet", "--target-dir=target", "--message-format=json-render-diagnostics"]
    output = subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.PIPE, text=True).stdout
    made = [message for line in output.splitlines() if (message := json.loads(line)).get("executable")]
    return {one["executable"]: os.path.relpath(Path(one["manifest_path"]).parent, scratch) for one in made}


def run(command: list[str], mutant: Mutant | None, invariants: bool = True) -> str:
    """Runs a program with one mutant switched on, or none, and returns its output."""
    environment = os.environ | {"MUTANT": str(mutant.number) if mutant else ""}
    environment |= {} if invariants else {"NO_INVARIANTS": "1"}
    finished = subprocess.run(command, env=environment, check=False, capture_output=True, text=True)
    return finished.stdout + finished.stderr


def by_simulator(
    simulator: str, simulation: str, seeds: str, mutant: Mutant | None, invariants: bool = True
) -> str | None:
    """The first seed that fails, if any does."""
    output = run([simulator, simulation, seeds], mutant, invariants)
    found = re.search(r"seed (\d+) (?:fails (`\w+`)|panics)", output)
    if not found:
        if not re.search(r"(?m)^\d+ seeds, 0 failed", output):
            sys.exit(f"the {simulation} simulation did not finish:\n{output}")
        return None
    if broken := re.search(r"broken invariant: ([^;\n]+)", output):
        checker = by_simulator(simulator, simulation, seeds, mutant, invariants=False)
        return "; ".join(filter(None, [checker, f'the invariant "{broken[1]}", seed {found[1]}']))
    return f"{found[2] or 'a panic'}, seed {found[1]}"


def by_scenario(programs: dict[str, str], mutant: Mutant | None) -> str | None:
    """The first test that fails, if any does. Those of the mutant's own crate run first."""
    for program in sorted(programs, key=lambda name: not (mutant and mutant.file.startswith(programs[name]))):
        if failed := re.findall(r"(?m)^test (?:\S+::)?(\w+) \.\.\. FAILED", run([program], mutant)):
            return f"scenario `{min(failed)}`"
    return None


def main() -> int:
    """Builds, and tries each mutant that was asked for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the mutants to try; by default all")
    parser.add_argument("--seeds", default="0..3000")
    parser.add_argument("--scratch", type=Path, default=ROOT / "target" / "mutants")
    parser.add_argument("--build-only", action="store_true", help="build the simulator, and try nothing")
    options = parser.parse_args()
    table = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    mutants = [Mutant(number, name, **fields) for number, (name, fields) in enumerate(table.items())]
    if unknown := set(options.names) - set(table):
        parser.error(f"no such mutant: {', '.join(sorted(unknown))}")

    prepare(options.scratch, mutants)
    (simulator,) = build(options.scratch, ["build", "--package=paceline-simulator"])
    if options.build_only:
        return 0
    unoptimized = [f"--config=profile.dev.package.{package}.opt-level=0" for package in TESTED]
    scenarios = build(options.scratch, ["test", "--no-run", *unoptimized, *(f"--package={name}" for name in TESTED)])
    own_tests = ["--config=profile.dev.package.paceline-simulator.opt-level=0", "--package=paceline-simulator"]
    scenarios |= build(options.scratch, ["test", "--no-run", "--lib", *own_tests])
    chosen = [mutant for mutant in mutants if not options.names or mutant.name in options.names]
    failures = [by_simulator(simulator, name, options.seeds, None) for name in {one.simulation for one in chosen}]
    if failure := next(filter(None, failures), None) or by_scenario(scenarios, None):
        sys.exit(f"the unbroken code fails already: {failure}")

    print("| Rule | Mutant | Caught by |\n|---|---|---|")
    missed = 0
    for mutant in chosen:
        catcher = by_simulator(simulator, mutant.simulation, options.seeds, mutant) or by_scenario(scenarios, mutant)
        missed += catcher is None
        print(f"| {mutant.rule} | `{mutant.name}` | {catcher or '**nothing**'} |", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
