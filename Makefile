# make demo  [FOLDER=path] [SERVE=1]
# make test  [ARGS=...]    on SQLite, or on the server that DATABASE_URL names
# make chaos [ARGS=...]
# make bench [ARGS=...]    needs PostgreSQL's programs, or ARGS="--url URL"
# make lint

PYTHON ?= python3

DRIVERS := $(if $(filter postgres%,$(DATABASE_URL)),postgresql) \
	$(if $(filter mysql%,$(DATABASE_URL)),mysql) \
	$(if $(REDIS_URL),redis)

.PHONY: demo test lint chaos bench

demo: .venv-demo/demo.group
	.venv-demo/bin/python -m testproject.demo $(if $(FOLDER),"$(FOLDER)") $(if $(filter-out 0,$(SERVE)),--serve)

test: $(patsubst %,.venv/%.group,test $(DRIVERS))
	.venv/bin/python -m pytest -n 3 $(ARGS)

lint: .venv/test.group .venv/lint.group
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/python -m django makemigrations --check --dry-run --settings tests.settings

chaos: $(patsubst %,.venv/%.group,test postgresql $(DRIVERS))
	.venv/bin/python -m tests.chaos $(ARGS)

bench: $(patsubst %,.venv-bench/%.group,test postgresql peers $(DRIVERS))
	.venv-bench/bin/python -m tests.benchmarks $(ARGS)

VENVS := .venv .venv-demo .venv-bench

$(VENVS:=/installed): pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --editable .
	@touch $@

# VENV/NAME.group marks that pyproject.toml's dependency group NAME is installed in VENV.
.SECONDEXPANSION:
%.group: $$(@D)/installed
	$(@D)/bin/python -m pip install --quiet --group $(*F)
	@touch $@
