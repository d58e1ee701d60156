.PHONY: test setup lint generate bench soak roll

export PATH := $(PATH):$(CURDIR)/target/tools/bin
export PACELINE_PYTHON ?= $(CURDIR)/target/venv/bin/python

# Most tests wait for processes rather than compute, so more of them run at once than there are cores.
TEST_THREADS ?= 3

# The same selection of packages each time, so that dependencies are built once.
test: setup
	cargo build --locked --workspace --all-targets
	cargo test --locked --workspace --no-fail-fast -- --test-threads=$(TEST_THREADS)

setup:
	e2e/setup

lint: setup
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck .ci/run e2e/setup e2e/testcluster e2e/fuzz/run e2e/applications/build e2e/suites/run manifests/generate
	target/venv/bin/pip install -q --disable-pip-version-check 'ruff==0.14.*' 'mypy==1.18.*'
	target/venv/bin/ruff check --no-cache e2e
	target/venv/bin/ruff format --no-cache --line-length 120 --check e2e
	target/venv/bin/mypy --cache-dir target/mypy --strict e2e/simulator/mutants.py
	hash cargo-deny 2>/dev/null || micromamba create -q -y -p $(CURDIR)/target/tools -c conda-forge cargo-deny
	cargo deny --locked check licenses

generate:
	UPDATE=1 cargo test -p paceline-resources -p paceline-protocol
	e2e/testcluster tool manifests/generate > manifests/operator.yaml

bench:
	cargo build --locked --release -p paceline -p paceline-bench
	target/release/paceline-bench speed

soak: setup
	cargo build --locked --workspace --all-targets
	target/debug/paceline-faults chaos --minutes 30
	target/debug/paceline-faults chaos --minutes 30 --object-store
	cargo test --locked --workspace --test dev --test kubernetes -- --ignored --test-threads=1 --skip of_a_release

# The release to roll from: a commit, which is built once, or a binary that is already there.
RELEASE ?= a48e32e
RELEASE_BINARY ?= target/releases/$(RELEASE)/paceline

roll: setup $(RELEASE_BINARY)
	cargo build --locked --workspace --all-targets
	target/debug/paceline-faults roll --from $(RELEASE_BINARY)
	PACELINE_RELEASE=$(RELEASE) PACELINE_RELEASE_BINARY=$(abspath $(RELEASE_BINARY)) \
		cargo test --locked --workspace --test kubernetes -- --ignored of_a_release

target/releases/%/paceline:
	mkdir -p $(@D)/source
	git archive --output $(@D)/source.tar $*
	tar -xf $(@D)/source.tar -C $(@D)/source
	cd $(@D)/source && cargo build --locked -p paceline --target-dir target
	cp $(@D)/source/target/debug/paceline $@
	rm -r $(@D)/source $(@D)/source.tar
