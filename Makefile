# Each target creates the venv that it needs, and requires only Python and make.

# Keystone does not start on 3.15 yet.
PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
# For Heat 25 and 26, whose libraries are pinned to their upper constraints.
OLD_PYTHON ?= python3.11
# Extra arguments for pytest, as in: make test-long ARGS='-k snapshot'
ARGS ?=
# A directory of data sets for the benchmark.
DATA ?=
# For the benchmark, a Python 3.12 interpreter that has Rebalancer installed.
REBALANCER_PYTHON ?=

EXTRAS_demo = sandbox
EXTRAS_test = sandbox,test
EXTRAS_bench = bench

# Without cached bytecode, every solver process compiles the package again.
unexport PYTHONDONTWRITEBYTECODE

PIP_INSTALL = pip install --quiet --disable-pip-version-check
PYTEST = .venv-test/bin/pytest
# $(call run_functional,MARKER EXPRESSION,OPTIONS). Exit code 5 means that no
# test was selected, which is an error only without ARGS.
run_functional = $(PYTEST) tests/functional -m '$(1)' $(2) $(ARGS) \
    $(if $(ARGS),|| [ $$? = 5 ])

.PHONY: help demo test check test-unit test-smoke test-long test-updates \
    test-leases test-clouds test-clusters test-runbooks test-production \
    test-install test-old-heat docs bench clean
.PRECIOUS: .venv-%/installed .venv-heat%/installed

help:
	@echo 'make demo             place an example stack on a sandbox cloud'
	@echo 'make test             run check, test-unit and test-smoke'
	@echo 'make check            check style, types, import layers and docs'
	@echo 'make test-unit        run the tests that need no sandbox'
	@echo 'make test-smoke       test the main operations on a sandbox'
	@echo 'make test-long        test moves, volumes and commands'
	@echo 'make test-updates     test admission, scaling and retries'
	@echo 'make test-leases      test the queue, releases and Blazar'
	@echo "make test-clouds      test cells, NUMA and Nova's rules"
	@echo 'make test-clusters    test pins, shared groups, child stacks, regions'
	@echo 'make test-runbooks    test drain, capacity, alerts and the runbooks'
	@echo 'make test-production  test on MariaDB, RabbitMQ and two engines'
	@echo 'make test-install     test the wheel and the git URL'
	@echo 'make test-heat-25     test with Heat 25; likewise 26'
	@echo 'make test-old-heat    test with both'
	@echo 'make docs             build the manual in build/html'
	@echo 'make bench [DATA=DIR] measure the planner'
	@echo 'make clean            remove the venvs'

demo: .venv-demo/installed
	PATH="$(CURDIR)/.venv-demo/bin:$$PATH" tools/demo.sh

# The sandbox uses one core, and the other two targets share the second.
test: .venv-test/installed
	$(MAKE) --jobs=2 --output-sync=line test-smoke check test-unit

check: docs
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/lint-imports
	.venv-test/bin/mypy

test-unit: .venv-test/installed
	$(PYTEST) --numprocesses=2 --ignore=tests/functional $(ARGS) \
	    $(if $(ARGS),|| [ $$? = 5 ])

test-smoke: .venv-test/installed
	$(call run_functional,smoke)

test-long: .venv-test/installed
	$(call run_functional,not (smoke or updates or leases or clouds or \
	    clusters or runbooks))

test-updates: .venv-test/installed
	$(call run_functional,updates)

test-leases: .venv-test/installed
	$(call run_functional,leases,--with-blazar)

test-clouds: .venv-test/installed
	$(call run_functional,clouds)

test-clusters: .venv-test/installed
	$(call run_functional,clusters)

test-runbooks: .venv-test/installed
	$(call run_functional,runbooks)

test-production: .venv-test/installed
	$(call run_functional,production,--production)

test-install:
	PYTHON=$(PYTHON) tools/test-install.sh

test-heat-%: .venv-test/installed .venv-heat%/installed
	.venv-heat$*/bin/pytest --noconftest \
	    tests/unit/stacks/test_heat_compatibility.py
	$(call run_functional,heat_compatibility,\
	    --heat-python .venv-heat$*/bin/python)

test-old-heat: test-heat-25 test-heat-26

docs: .venv-test/installed
	PYTHONWARNINGS=ignore .venv-test/bin/sphinx-build -q -W docs build/html

bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks.planner \
	    $(if $(DATA),--data "$(DATA)") \
	    $(if $(REBALANCER_PYTHON),--rebalancer-python "$(REBALANCER_PYTHON)")

clean:
	rm -rf .venv-*

# Editable installs write the same egg-info directory, hence the lock.
.venv-heat%/installed: setup.cfg pyproject.toml .ci/heat-%.txt
	$(OLD_PYTHON) -m venv $(@D)
	flock setup.cfg $(@D)/bin/$(PIP_INSTALL) --no-compile --use-pep517 \
	    --constraint .ci/heat-$*.txt cheroot psutil pytest --editable .
	touch $@

.venv-%/installed: setup.cfg pyproject.toml
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 15) or \
	    sys.exit("Python 3.11 to 3.14 is needed: try make PYTHON=python3.14")'
	$(PYTHON) -m venv $(@D)
	@echo 'Installing into $(@D). The first time takes a few minutes.'
	$(@D)/bin/$(PIP_INSTALL) --editable '.[$(EXTRAS_$*)]'
	touch $@
