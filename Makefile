PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
TEST_MODEL := HuggingFaceTB/SmolLM2-135M-Instruct
MODEL ?= ibm-granite/granite-4.0-350m
TOKENIZER ?= $(MODEL)
PYTEST := HF_HUB_OFFLINE=1 $(BIN)/pytest -n 2 --dist loadgroup --no-loadscope-reorder
TORCH := torch==2.13.0
CPU_WHEELS := https://download.pytorch.org/whl/cpu
# Numba keeps what a model's start compiles. Else each process of the first server would compile it for itself.
BUILD_KERNELS := from replicas.model.runner import EngineSettings, ModelRunner; [ModelRunner(EngineSettings("$(TEST_MODEL)", 64, quantization=each)) for each in ("none", "int8")]

# Ray binds loopback only, and sends no usage statistics.
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER := 0
export RAY_USAGE_STATS_ENABLED := 0

.PHONY: install serve test test-quick soak lint gpu-check

install: $(INSTALLED)

serve: $(INSTALLED)
	$(BIN)/gramserve serve --config cluster.yaml

test: $(INSTALLED)
	$(PYTEST)

test-quick: $(INSTALLED)
	$(PYTEST) -m 'not ray'

# Each file has a run of its own, since a server that one leaves up would be counted among the next one's processes.
soak: $(INSTALLED)
	for file in tests/soak/test_*.py; do HF_HUB_OFFLINE=1 $(BIN)/pytest $$file || exit; done
	HF_HUB_OFFLINE=1 $(BIN)/python -m benchmarks.soak neighbours

# PEER is the command that starts another server for MODEL, on port 8080. Without it, gramserve races alone.
gpu-check: $(INSTALLED)
	$(BIN)/python -m pytest -m cuda tests/replicas/model/cuda tests/replicas/sampling tests/replicas/images tests/replicas/adapters
	$(BIN)/python -m benchmarks.gpu --shape llama-8b --tokenizer $(TOKENIZER)
	PATH="$(BIN):$$PATH" $(BIN)/python -m benchmarks.peer --runs 1 --model $(MODEL) $(if $(PEER),--peer "$(PEER)")

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# PyPI's torch for Linux brings gigabytes of CUDA, so a machine without a GPU takes the CPU build first.
$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	nvidia-smi -L >/dev/null 2>&1 || $(BIN)/pip install --no-deps --retries 0 --timeout 15 --extra-index-url $(CPU_WHEELS) $(TORCH)
	$(BIN)/pip install -e '.[dev]'
	$(BIN)/python -m compileall -q gramserve deployments replicas grammar_cache
	$(BIN)/python -c 'from replicas.model.checkpoints.files import model_folder; model_folder("$(TEST_MODEL)", weights=True)'
	CUDA_VISIBLE_DEVICES= $(BIN)/python -c '$(BUILD_KERNELS)'
	touch $@
