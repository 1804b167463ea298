# TRL and verl live in an environment of their own.
PEERS := .venv-peers
VLLM_PYTHON ?= .venv-vllm/bin/python

.PHONY: test-trainers bench bench-gpu

# With CI set, a test that would skip fails.
test-trainers: $(PEERS)/installed
	CI=1 OMP_NUM_THREADS=1 $(PEERS)/bin/pytest tests/peers

# As in: make bench BENCH='--only maze-step --format json'
bench: .venv/installed $(PEERS)/installed
	@$(BIN)/python benchmarks/speed/run.py \
		--peers-python $(PEERS)/bin/python --vllm-python $(VLLM_PYTHON) $(BENCH)

# After `make install-gpu`. As in: make bench-gpu BENCH='--only 1.5b-step --format json'
bench-gpu: .venv/installed
	@$(BIN)/python benchmarks/speed/gpu.py $(BENCH)

# verl's own requirements are those of a GPU cluster; the tests need few of them.
$(PEERS)/installed: tests/peers/requirements.txt pyproject.toml
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --requirement tests/peers/requirements.txt
	$(PEERS)/bin/pip install --quiet --no-deps verl==0.9.1 --editable .
	touch $@
