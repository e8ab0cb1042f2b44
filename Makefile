PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: run install stubs test

run: .venv/core.stamp
	$(BIN)/troupe train pong

install: .venv/extras.stamp

stubs: install
	$(BIN)/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. replay_server/replay.proto

# Three at once, since the tests of clusters and faults spend much of their time waiting.
test: install
	.ci/install-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q --numprocesses 3 --dist loadfile --no-loadscope-reorder

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "troupe needs Python 3.11 or newer: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/core.stamp: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing troupe into .venv; the first time takes a few minutes."
	$(PIP) --editable .
	@touch $@

.venv/extras.stamp: .venv/core.stamp
	$(PIP) --editable '.[aws,box2d,cluster,envpool,export,mujoco,s3,video,dev]'
	@touch $@
