# Each target creates the environment that it needs. PYTHON chooses the interpreter.
PYTHON ?= python3
BASE := .venv
DEV := .venv-dev
QUICK := .venv-quick
LOWEST := .venv-lowest
FLEET := .venv-fleet
ACCOUNTING := .venv-accounting
TOOLS := .venv-tools
REFERENCE := .venv-reference
FLOWER := .venv-flower
TORCH := .venv-torch
ARM := .venv-arm
C_SOURCES := setup.py $(wildcard fl_client/runtime/native/c/*)
INSTALL = -m pip install --quiet --disable-pip-version-check
# The test environments are filled by uv, in a quarter of pip's time. Unlike pip, it compiles bytecode only if told to.
UV_INSTALL := $(TOOLS)/bin/uv pip install --quiet
export UV_COMPILE_BYTECODE ?= 1
# The TFLite converter's log would bury the tables.
QUIETLY := TF_CPP_MIN_LOG_LEVEL=3
TEST_TOOLS := hypothesis pytest pytest-xdist
PYTEST := -m pytest --quiet --numprocesses=auto --maxprocesses=4 --dist=worksteal
# Skips what needs a package that the environment lacks, and lists only failures.
PARTIAL := -p tests.partial_install -rfE
NEED_HEAVY_EXTRAS := tests/authoring tests/flower tests/modules tests/release tests/torch_ops tests/test_compatibility.py tests/test_docs.py tests/test_vocabulary.py
NEED_LIGHT_EXTRAS := tests/checkin tests/secagg tests/serving
# Every C kernel against its NumPy twin, and whole plans.
ARM_TESTS := tests/runtime tests/test_plan_kinds.py tests/test_run_plan.py tests/test_thread_limit.py
TURNS := 3

.PHONY: demo fleet-demo test quick lowest arm accounting lint plans docs protos constraints benchmark benchmark-pytorch benchmark-twins clean

demo: $(BASE)/.ready
	$(BASE)/bin/fl-client run-plan plans/digits/plan.pb

fleet-demo: $(FLEET)/.ready
	$(FLEET)/bin/python examples/fleet_demo.py

test: $(DEV)/.ready
	$(DEV)/bin/python $(PYTEST)

quick: $(QUICK)/.ready
	$(QUICK)/bin/python $(PYTEST) $(PARTIAL) -m 'not slow' $(addprefix --ignore=,$(NEED_HEAVY_EXTRAS) $(NEED_LIGHT_EXTRAS))

lowest: $(LOWEST)/.ready
	$(LOWEST)/bin/python $(PYTEST) $(PARTIAL) $(addprefix --ignore=,$(NEED_HEAVY_EXTRAS))

# The module's name holds the architecture, so it lies beside the native one. setup.py only warns if the build fails.
arm: $(ARM)/.ready
	rm -f fl_client/runtime/native/*aarch64*.so
	$(ARM)/python setup.py --quiet build_ext --inplace --force
	$(ARM)/python -c 'import fl_client.runtime.native._machine'
	$(ARM)/python $(PYTEST) $(PARTIAL) -m 'not slow' $(ARM_TESTS)

accounting: $(ACCOUNTING)/.ready
	$(ACCOUNTING)/bin/python tools/check_accounting.py

lint: $(DEV)/.ready
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy
	$(DEV)/bin/lint-imports

plans: $(DEV)/.ready
	$(DEV)/bin/python $(INSTALL) scikit-learn
	$(DEV)/bin/python -m plans.make_digits
	$(DEV)/bin/python -m plans.make_kinds

docs: $(BASE)/.ready
	$(BASE)/bin/python -m tools.op_table

protos: $(TOOLS)/.ready
	$(TOOLS)/bin/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. fl_client/proto/*.proto

# Two go unpinned, as uv cannot see that pip needs another version on some Pythons: the newest backports.strenum
# refuses 3.11 and later, and TensorFlow's wheels ask for different h5py. So do the packages of PyTorch's CUDA build.
constraints: $(TOOLS)/.ready
	$(TOOLS)/bin/uv pip compile --quiet --universal --python-version=3.11 --all-extras --no-header --no-annotate \
		--no-emit-package=backports-strenum --no-emit-package=h5py \
		--output-file=constraints.txt pyproject.toml requirements-dev.txt
	sed -i -E '/^(cuda-|nvidia-|triton=)/d' constraints.txt

# KIT is a folder with reference/reference.py and cases/; see docs/performance.md.
benchmark: $(BASE)/.ready $(DEV)/.ready $(REFERENCE)/.ready $(FLOWER)/.ready
	$(QUIETLY) $(DEV)/bin/python -m benchmarks.make_cases build/cases
	$(BASE)/bin/python -m benchmarks.against_reference --kit=$(KIT) --cases=build/cases \
		--reference-python=$(REFERENCE)/bin/python
	$(MAKE) benchmark-pytorch NETWORKS=
	$(BASE)/bin/python -m benchmarks.weight_copies
	$(BASE)/bin/python -m benchmarks.sequence_lengths
	$(BASE)/bin/python -m benchmarks.busy_device
	$(BASE)/bin/python -m benchmarks.isolation plans/digits $(wildcard $(KIT)/cases/android-*-train)
	$(QUIETLY) $(DEV)/bin/python -m benchmarks.abort_latency
	$(DEV)/bin/python -m benchmarks.stores
	$(DEV)/bin/python -m benchmarks.simulation --kit=$(KIT) --flower-python=$(FLOWER)/bin/python
	$(DEV)/bin/python -m benchmarks.serving --kit=$(KIT)
	$(DEV)/bin/python -m benchmarks.secure_aggregation
	$(BASE)/bin/python -m benchmarks.queries
	$(BASE)/bin/python -m benchmarks.predicting
	$(QUIETLY) $(DEV)/bin/python -m benchmarks.recipes --kit=$(KIT)

# NETWORKS names some of those in benchmarks/networks/workloads.py; by default it runs them all.
benchmark-pytorch: $(BASE)/.ready $(DEV)/.ready $(TORCH)/.ready
	$(QUIETLY) $(DEV)/bin/python -m benchmarks.networks.build $(NETWORKS)
	$(BASE)/bin/python -m benchmarks.against_pytorch --torch-python=$(TORCH)/bin/python --turns=$(TURNS) $(NETWORKS)

# The same networks, built from PyTorch and from Keras.
benchmark-twins: $(BASE)/.ready $(DEV)/.ready
	$(QUIETLY) $(DEV)/bin/python -m benchmarks.networks.build $(NETWORKS)
	$(DEV)/bin/python -m benchmarks.networks.build_torch $(NETWORKS)
	$(BASE)/bin/python -m benchmarks.against_keras --turns=$(TURNS) $(NETWORKS)

clean:
	rm -rf $(BASE) $(DEV) $(QUICK) $(LOWEST) $(FLEET) $(ACCOUNTING) $(TOOLS) $(REFERENCE) $(FLOWER) $(TORCH) $(ARM)
	rm -rf build dist *.egg-info update.ckp fl_client/runtime/native/*.so

$(BASE)/.ready: pyproject.toml constraints.txt $(C_SOURCES)
	$(PYTHON) -m venv $(BASE)
	$(BASE)/bin/python $(INSTALL) --constraint=constraints.txt --editable .
	@touch $@

# PyTorch comes from pip, whose settings can point to the CPU build. uv ignores those, but keeps a version that is there.
$(DEV)/.ready: pyproject.toml constraints.txt requirements-dev.txt $(C_SOURCES) | $(TOOLS)/.ready
	$(PYTHON) -m venv --without-pip $(DEV)
	$(TOOLS)/bin/python -m pip --python=$(DEV) install --quiet --no-deps --no-compile --constraint=constraints.txt torch
	$(UV_INSTALL) --python=$(DEV) --constraint=constraints.txt pip --requirement=requirements-dev.txt --editable '.[all]'
	@touch $@

$(QUICK)/.ready: pyproject.toml constraints.txt $(C_SOURCES) | $(TOOLS)/.ready
	$(PYTHON) -m venv --without-pip $(QUICK)
	$(UV_INSTALL) --python=$(QUICK) --constraint=constraints.txt $(TEST_TOOLS) --editable .
	@touch $@

# From empty, as uv keeps a version that is there. trustme is resolved with our floors, lest it raise cryptography.
$(LOWEST)/.ready: pyproject.toml constraints.txt $(C_SOURCES) | $(TOOLS)/.ready
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python $(INSTALL) --constraint=constraints.txt $(TEST_TOOLS) psutil
	$(UV_INSTALL) --python=$(LOWEST) --resolution=lowest-direct 'trustme>=1.2' \
		--editable '.[checkin,images,parquet,serve]'
	@touch $@

$(FLEET)/.ready: pyproject.toml constraints.txt $(C_SOURCES)
	$(PYTHON) -m venv $(FLEET)
	$(FLEET)/bin/python $(INSTALL) --constraint=constraints.txt --editable '.[checkin,serve]'
	@touch $@

$(ARM)/.ready: pyproject.toml constraints.txt tools/arm_environment.sh | $(TOOLS)/.ready
	tools/arm_environment.sh $(TOOLS)/bin/uv $(ARM) $(TEST_TOOLS)
	@touch $@

$(ACCOUNTING)/.ready: | $(TOOLS)/.ready
	$(PYTHON) -m venv --without-pip $(ACCOUNTING)
	$(UV_INSTALL) --python=$(ACCOUNTING) dp-accounting==0.6.0
	@touch $@

# This protoc's code loads on every protobuf from 5.28 to 7.
$(TOOLS)/.ready:
	$(PYTHON) -m venv $(TOOLS)
	$(TOOLS)/bin/python $(INSTALL) grpcio-tools==1.66.2 uv
	@touch $@

$(REFERENCE)/.ready:
	$(PYTHON) -m venv $(REFERENCE)
	$(REFERENCE)/bin/python $(INSTALL) tensorflow-cpu==2.18.1
	@touch $@

$(FLOWER)/.ready:
	$(PYTHON) -m venv $(FLOWER)
	$(FLOWER)/bin/python $(INSTALL) 'flwr[simulation]' tensorflow-cpu
	@touch $@

$(TORCH)/.ready:
	$(PYTHON) -m venv $(TORCH)
	$(TORCH)/bin/python $(INSTALL) numpy torch==2.13.0
	@touch $@
