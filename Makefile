# make demo          profile a small imbalanced MPI program on this machine
# make test          run every test but those of test-sites
# make test-sites    test a newer Slurm, Open MPI 5, Intel MPI and Apptainer, as in docs/sites.md
# make lint          check formatting, and run the linters
# make web           rebuild the report's page after a change in viewer/web
# make web-types     write the page's TypeScript types again after a change to the report's
# make bench         measure every figure of docs/performance.md against its target
# make accuracy      score the findings on real applications, as in docs/accuracy.md
# make dist          pack a tarball that runs on glibc 2.28, in target/dist

.PHONY: demo test test-sites lint web web-types bench accuracy dist

# Open MPI refuses to run as root unless told twice.
export OMPI_ALLOW_RUN_AS_ROOT = 1
export OMPI_ALLOW_RUN_AS_ROOT_CONFIRM = 1

demo:
	tests/install.sh demo
	cargo build --release --locked
	target/release/rankscope run configs/laptop.yaml

# The build is begun while the tools are fetched. If it lacked one, tests/run.sh tries again.
test:
	cargo test --workspace --locked --no-run & tests/install.sh test; status=$$?; wait; exit $$status
	tests/run.sh

test-sites:
	tests/install.sh sites
	cargo build --release --locked
	tests/sites/run.sh target/release/rankscope

lint:
	cargo fmt --all --check
	git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck
	target/tools/python/bin/ruff check --no-cache .
	target/tools/python/bin/mypy --strict --no-warn-return-any --ignore-missing-imports --cache-dir target/mypy \
		benches/*.py benches/accuracy/*.py examples/*.py
	$(MAKE) viewer/web/node_modules
	cd viewer/web && npm run --silent check
	cargo clippy --workspace --all-targets --locked -- -D warnings

web: viewer/web/node_modules
	cd viewer/web && npm run --silent build

web-types:
	UPDATE_TYPES=1 cargo test --workspace --locked --test typescript

viewer/web/node_modules: viewer/web/package-lock.json
	cd viewer/web && npm ci --loglevel error --ignore-scripts --no-audit --no-fund
	touch $@

dist:
	tests/install.sh dist
	dist/pack.sh

bench:
	tests/install.sh bench
	cargo build --release --locked --bins --example halo --example decode
	benches/all.sh target/release/rankscope

accuracy:
	tests/install.sh accuracy
	cargo build --release --locked
	benches/accuracy/accuracy.py target/release/rankscope --keep target/accuracy
