PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo test test-oldest lock lint format matcher bench bench-gpu faults .env

demo: $(READY)
	$(BIN)/miv demo

# By default malloc gives freed memory back at once, and the tests then wait for page faults.
test: $(READY)
	MALLOC_TRIM_THRESHOLD_=536870912 MALLOC_MMAP_THRESHOLD_=33554432 \
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder -m "not faults"

# The tests again, with every dependency at its lower bound.
test-oldest:
	$(PYTHON) -m venv .venv-oldest
	sed -n 's/^    "\([a-z0-9-]*\).*>=\([0-9.]*\).*",$$/\1==\2/p' pyproject.toml > .venv-oldest/bounds
	.venv-oldest/bin/pip install --quiet --constraint .venv-oldest/bounds --editable '.[dev]'
	.venv-oldest/bin/pytest

lock: $(READY)
	$(BIN)/pip install --quiet --upgrade --upgrade-strategy eager --editable '.[dev]'
	$(BIN)/pip freeze --exclude-editable > requirements.lock

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

# FRAMES holds the public frames: see docs/results.md.
matcher: $(READY)
	$(BIN)/python -m flows.matching.rebuild $(FRAMES)

# PARTS chooses rows of the table: see docs/performance.md.
bench: $(READY)
	$(BIN)/python -m benchmarks.speed build/bench $(PARTS)

# For a host that has only torch and timm, so it builds nothing.
bench-gpu:
	$(if $(wildcard $(READY)),$(BIN)/python,$(PYTHON)) -m benchmarks.speed.gpu

# KILLS is the number of SIGKILLs.
KILLS ?= 100
faults: $(READY)
	$(BIN)/python -m benchmarks.faults.trials --kills $(KILLS)
	$(BIN)/pytest -m faults

# The secrets of docker-compose.yml. What the file already sets is kept.
.env:
	@umask 077 && touch .env && chmod 600 .env
	@[ -z "$$(tail -c 1 .env)" ] || echo >> .env
	@grep -q '^POSTGRES_PASSWORD=' .env || { secret=$$(openssl rand -hex 24) && echo "POSTGRES_PASSWORD=$$secret" >> .env; }
	@grep -q '^MIV_LOGIN=' .env || { secret=$$(openssl rand -hex 24) && echo "MIV_LOGIN=miv:$$secret" >> .env; }
	@echo 'The secrets are in .env. Log in to http://127.0.0.1:4200 with the value of MIV_LOGIN.'

$(READY): pyproject.toml requirements.lock
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint requirements.lock --editable '.[dev]'
	touch $@
