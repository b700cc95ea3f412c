# Every target sets up what it needs. Those that use the lab need root or sudo.
PYTHON ?= $(or $(shell command -v python$(file < .python-version)),python3)
BIN := .venv/bin
KEPT := $(shell env | sed -nE 's/^(PIP_\w+|SSL_CERT_\w+|SCKPT_\w+|\w+_proxy|\w+_PROXY)=.*/--preserve-env=\1/p')
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo $(KEPT))
# As root, these would leave caches in the checkout that its owner cannot remove.
LAB_PYTEST := $(BIN)/python -B -m pytest -p no:cacheprovider --tb=short --durations=10 -v
IN_LAB := $(AS_ROOT) $(LAB_PYTEST)
FIRST := 0
HISTORIES := 10000
FIRST_FAULT := 0
FAULTS := 60
FUZZ_FACTOR := 100
PROMETHEUS := build/prometheus
RELEASES := 12 testing 13
ON_EVERY_RELEASE := tests/lab/test_main_story.py::test_a_job_resumes_on_the_spare_partition_after_a_power_cut \
	tests/lab/test_releases.py tests/lab/test_slurm_contract.py

.PHONY: demo test check test-unit test-shim fuzz test-monitoring test-lab test-matrix test-apps campaign campaign-sim campaign-lab bench bench-plot bench-scale system prometheus clean

demo: $(BIN)/sckpt
	$(BIN)/sckpt lab demo

test: check test-unit test-shim test-monitoring
	$(IN_LAB) --exitfirst tests/lab -m story

check: $(BIN)/sckpt system
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	mkdir -p build
	$(MAKE) -C spank OUT=../build/checkpoint_pool.so

test-unit: $(BIN)/sckpt
	$(BIN)/pytest -q

test-shim: $(BIN)/sckpt system
	$(BIN)/pytest -q tests/shim

fuzz: $(BIN)/sckpt system
	SCKPT_FUZZ_FACTOR=$(FUZZ_FACTOR) $(BIN)/pytest -q tests/unit/test_fuzz*.py tests/shim

test-monitoring: $(BIN)/sckpt
	@export PATH="$$PATH:$(CURDIR)/$(PROMETHEUS)/usr/bin"; \
		{ command -v prometheus && command -v promtool; } >/dev/null || $(MAKE) prometheus && \
		$(BIN)/pytest -q tests/monitoring

# Unpacked, since installing the package would start a service. From Debian 13 on, promtool has a package of its own.
prometheus:
	@command -v apt-get >/dev/null || { echo "Put prometheus and promtool on the PATH" >&2; exit 1; }
	mkdir -p $(PROMETHEUS)
	cd $(PROMETHEUS) && { apt-get download prometheus || { $(AS_ROOT) apt-get update -q && apt-get download prometheus; }; }
	cd $(PROMETHEUS) && dpkg-deb -x prometheus_*.deb . && \
		{ test -e usr/bin/promtool || { apt-get download promtool && dpkg-deb -x promtool_*.deb .; }; } && rm *.deb

test-lab: $(BIN)/sckpt
	$(IN_LAB) tests/lab

# 13 comes last, so that the lab is left on its default release.
test-matrix: $(BIN)/sckpt
	@failed=; for release in $(RELEASES); do \
		echo "Debian $$release"; \
		$(AS_ROOT) env SCKPT_LAB_DEBIAN=$$release $(LAB_PYTEST) $(ON_EVERY_RELEASE) || failed="$$failed $$release"; \
	done; [ -z "$$failed" ] || { echo "Failed on Debian:$$failed" >&2; exit 1; }

test-apps: $(BIN)/sckpt
	$(AS_ROOT) env SCKPT_LAB_DEBIAN=13 $(LAB_PYTEST) tests/apps

# `make campaign FIRST=4200 FIRST_FAULT=40` goes on from those seeds.
campaign: $(BIN)/sckpt
	$(MAKE) --jobs=2 --keep-going campaign-lab campaign-sim

campaign-lab: $(BIN)/sckpt
	$(AS_ROOT) env PYTHONPATH=tests:tests/lab $(BIN)/python -B -m campaign --first $(FIRST_FAULT) --count $(FAULTS)

campaign-sim: $(BIN)/sckpt
	PYTHONPATH=tests nice -n 19 $(BIN)/python -m sim --first $(FIRST) --count $(HISTORIES) --jobs $(shell nproc)

bench: $(BIN)/sckpt
	$(AS_ROOT) env PYTHONPATH=tests:tests/lab $(BIN)/python -B tests/bench/run.py $(PARTS)

bench-plot: $(BIN)/sckpt
	$(BIN)/pip install --quiet --editable '.[plot]'
	PYTHONPATH=tests:tests/lab $(BIN)/python tests/bench/plot.py

# `make bench-scale AGENTS=100` leaves out the larger size.
bench-scale: $(BIN)/sckpt
	PYTHONPATH=tests $(BIN)/python -m scale $(if $(AGENTS),--agents $(AGENTS))

# $(call need,TEST,DEBIAN PACKAGES)
need = $(1) >/dev/null 2>&1 || { \
	command -v apt-get >/dev/null || { echo "Install your system's equivalent of: $(2)" >&2; exit 1; }; \
	$(AS_ROOT) apt-get update -q && \
	$(AS_ROOT) env DEBIAN_FRONTEND=noninteractive apt-get -oDPkg::Lock::Timeout=300 install -qy --no-install-recommends $(2); }

system:
	@$(call need,echo '#include <slurm/spank.h>' | $(CC) -E -,gcc libc6-dev libslurm-dev)

$(BIN)/sckpt: pyproject.toml .python-version
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "Python 3.14 is needed: make PYTHON=/path/to/python3.14")'
	@$(call need,$(PYTHON) -c 'import ensurepip',python3-venv)
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

clean:
	rm -rf .venv build dist
