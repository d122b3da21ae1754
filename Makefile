PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: install demo test test-slow test-gpu test-vllm fuzz model lint docs bench study

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "hintrl needs Python 3.11 or later: run make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(PIP) --editable '.[train,dev]'
	@touch $@

# A run's folder is never overwritten, so each demo takes the next free one.
demo: install
	@output=runs/demo; n=1; while [ -e $$output ]; do n=$$((n + 1)); output=runs/demo-$$n; done; \
	set -x; $(BIN)/hintrl train examples/words.toml --set output=$$output
	@printf '\nRun `source .venv/bin/activate` to put hintrl on your PATH.\n'

test: install
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

test-slow: install
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m slow

test-gpu: install
	TEST_DEVICE=$${TEST_DEVICE:-cuda} $(BIN)/pytest tests/test_gpu.py

# Takes VLLM_URL=http://... of a server of SmolLM2-135M-Instruct, or VLLM_COMMAND='vllm serve' to start its own.
# Under CI, a missing server or Docker Compose is a failure and not a skip.
test-vllm: model
	@test -n "$$VLLM_URL$$VLLM_COMMAND" || { echo "give VLLM_URL=... or VLLM_COMMAND=..." >&2; exit 2; }
	CI=true $(BIN)/pytest -m vllm --timeout 1500 -rsP --show-capture=stdout

fuzz: install
	FUZZ_SECONDS=$${FUZZ_SECONDS:-300} $(BIN)/pytest -m fuzz --timeout 0 -s

model: install
	$(BIN)/python -m tests.support.pretrained

docs: install
	$(BIN)/python -m hintrl.cli.reference > docs/configuration.md

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: install
	for name in reward wrong_answers programs load data audit scaling overhead overlap sync startup step memory; do $(BIN)/python benchmarks/$$name.py || exit; done

study: install
	for name in mechanism staleness hints; do $(BIN)/python benchmarks/$$name.py || exit; done
