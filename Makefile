ifeq ($(OS),Windows_NT)
$(error troupe does not run on Windows itself. Use WSL: wsl --install)
endif

BIN := .venv/bin
# Wheels only, so that no compiler is needed.
PIP := $(BIN)/python -m pip install --only-binary :all: --no-compile --constraint constraints.txt
# pip would compile on one core. Some packages hold files that are no valid Python.
COMPILE := $(BIN)/python -m compileall -qq -j 0 .venv/lib 2>/dev/null || true
EXTRAS := aws,cluster,datasets,envpool,export,games,gcp,mlflow,mujoco,pettingzoo,s3,video,wandb,dev
# A .venv whose Python has been removed is made again, however new its stamps are.
INPUTS := .python-version pyproject.toml constraints.txt $(if $(realpath $(BIN)/python),,no-python)

.PHONY: run install stubs test tools types pytest no-python

run: .venv/core.stamp
	$(BIN)/troupe train pong

install: .venv/extras.stamp

stubs: install
	$(BIN)/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. replay_server/replay.proto

test:
	@.ci/make-venv
	@$(MAKE) --no-print-directory --jobs 2 install tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@$(MAKE) --no-print-directory --jobs 2 types pytest

tools:
	.ci/install-tools

types:
	$(BIN)/lint-imports
	$(BIN)/mypy

# Four at once, since the tests of clusters and faults spend much of their time waiting.
pytest:
	$(BIN)/pytest -q --numprocesses 4 --dist loadgroup --no-loadscope-reorder

.venv/core.stamp: $(INPUTS)
	@.ci/make-venv
	@echo "Installing troupe into .venv; the first time takes a few minutes."
	$(PIP) --editable .
	@$(COMPILE)
	@touch $@

.venv/extras.stamp: $(INPUTS)
	@.ci/make-venv
	@echo "Installing troupe and its extras into .venv; the first time takes a few minutes."
	$(PIP) --editable '.[$(EXTRAS)]'
	@$(COMPILE)
	@touch .venv/core.stamp $@
