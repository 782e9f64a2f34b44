# Needs only Python 3.11 or later. To choose one: make test PYTHON=python3.12
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Twice quiet leaves only the errors.
INSTALL := $(BIN)/python -m pip install --quiet --quiet --disable-pip-version-check
PYTEST := $(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4
COMPILER_TESTS := tests/metaschedule/compiler
TORCH_TESTS := tests/pytorch tests/docs/test_with_pytorch.py \
	$(COMPILER_TESTS)/ir/test_types.py::test_bfloat16_tensors_of_pytorch_are_read_and_written \
	$(COMPILER_TESTS)/gpu/test_gpu_spaces.py::test_untuned_kernels_assemble_and_do_not_spill \
	$(COMPILER_TESTS)/gpu/test_ptx.py::test_the_assembler_does_not_find_its_way_back_to_them \
	$(COMPILER_TESTS)/gpu/test_tensor_cores.py::test_untuned_kernels_use_them_and_do_not_spill

TUNER_TESTS := $(addprefix tests/metaschedule/problems/, \
	test_five_problems.py test_kernel_tuner.py test_triton.py test_tvm.py) \
	tests/search/test_outside_tuners.py tests/docs/test_with_tuners.py

.PHONY: demo test test-torch test-tuners lint docs interpreters installs bytecode clean

demo: $(VENV)/.installed bytecode
	@$(BIN)/python examples/demo.py

test: $(VENV)/.installed-dev bytecode
	$(PYTEST) --dist loadfile $(PYTEST_ARGS) \
		$(addprefix --ignore=,tests/pytorch tests/docs/test_with_pytorch.py $(TUNER_TESTS))

# The tests that need PyTorch or NVIDIA's assembler, which are large downloads.
test-torch: $(VENV)/.installed-torch bytecode
	$(BIN)/python -c 'import torch, transformers' && $(BIN)/ptxas --version > /dev/null
	PATH="$(abspath $(BIN)):$$PATH" $(PYTEST) $(TORCH_TESTS) $(PYTEST_ARGS)

# The tests that need Kernel Tuner, SMAC3, TVM and Triton. That of OpenCL skips without a device.
test-tuners: $(VENV)/.installed-tuners bytecode
	$(BIN)/python -c 'import kernel_tuner, pyopencl, smac, triton' && $(BIN)/python -c 'import tvm'
	$(PYTEST) --dist loadfile $(TUNER_TESTS) $(PYTEST_ARGS)

lint: $(VENV)/.installed-dev docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python tests/support/public_api.py

# A broken link fails the build.
docs: $(VENV)/.installed-docs
	PATH="$(abspath $(BIN)):$$PATH" NO_MKDOCS_2_WARNING=1 mkdocs build
	@echo 'To read and search it: python3 -m http.server --bind 127.0.0.1 --directory build/site'

# The demo and the tests on conda-forge's Python, and on the oldest and newest of everything.
interpreters: $(VENV)/.installed
	@$(BIN)/python tests/support/interpreters.py $(ARGS)

# The guides, outside the checkout, on installs from a wheel and from a git URL.
installs: $(VENV)/.installed
	@$(BIN)/python tests/support/installs.py $(ARGS)

# Under PYTHONDONTWRITEBYTECODE, each of hundreds of workers would compile the package again.
bytecode: | $(BIN)/pip
	@$(BIN)/python -m compileall -q metaschedule search cost_model

clean:
	rm -rf .venv build dist *.egg-info .hypothesis .mypy_cache .pytest_cache .ruff_cache

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed. Try: make $(MAKECMDGOALS) PYTHON=python3.11")'
	@$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	@echo 'Installing into $(VENV)'
	@$(INSTALL) --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	@echo 'Installing into $(VENV), with the test tools'
	@$(INSTALL) --editable '.[dev]'
	@touch $@ $(VENV)/.installed

$(VENV)/.installed-docs: $(VENV)/.installed
	@echo 'Installing MkDocs into $(VENV)'
	@$(INSTALL) --editable '.[docs]'
	@touch $@

$(VENV)/.installed-torch: $(VENV)/.installed-dev
	@echo 'Installing PyTorch and ptxas into $(VENV)'
	@$(INSTALL) torch==2.13.0 expecttest transformers==5.27.1
	@$(INSTALL) --no-deps nvidia-cuda-nvcc==13.0.88 nvidia-cuda-nvdisasm==13.2.86
	@for tool in ptxas nvdisasm; do \
		ln -sf $(abspath $(VENV))/lib/python*/site-packages/nvidia/cu13/bin/$$tool $(BIN); done
	@touch $@

$(VENV)/.installed-tuners: $(VENV)/.installed-torch
	@echo 'Installing Kernel Tuner, SMAC3, TVM and Triton into $(VENV)'
	@$(INSTALL) --editable '.[kernel-tuner,smac,tvm]' pyopencl triton==3.9.0
	@touch $@
