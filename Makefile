# Each target does its own set-up.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
REQUIREMENTS := $(BIN)/python tools/requirements.py
JOBS ?= $(shell nproc)
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
export ORT_DISABLE_TELEMETRY := 1

# tools/toolchain.sh makes this link where the system lacks a compiler or a library.
TOOLCHAIN = $(realpath build/toolchain)
GIVEN_PATH := $(PATH)
GIVEN_PREFIXES := $(CMAKE_PREFIX_PATH)
export PATH = $(addsuffix /bin:,$(TOOLCHAIN))$(GIVEN_PATH)
export CMAKE_PREFIX_PATH = $(or $(TOOLCHAIN),$(GIVEN_PREFIXES))

# The extension, the C++ tests and the wheel of `make test-wheel` share one release build. Warnings are errors only
# with the compiler that CI has, so that a newer one's do not stop a user. Without --verbose, pip hides the progress.
WERROR ?= $(if $(filter 12.2.%,$(shell c++ -dumpfullversion 2>/dev/null)),ON,OFF)
BUILD_FLAGS = --verbose --no-deps --no-build-isolation -Cbuild-dir=build/release \
              -Ccmake.define.LOCKSTEP_WERROR=$(WERROR) -Ccmake.define.LOCKSTEP_TESTS=ON
SOURCES := CMakeLists.txt $(shell find cmake src python/bindings -type f) $(shell find python/lockstep -name '*.py')
CXX_FILES = $(shell git ls-files -co --exclude-standard '*.cc' '*.h')
PYTHON_DIRS := python tests tools bench examples

# Releases whose known bugs the tests must find.
OLD_PEERS := build/envs/onnxruntime-1.26
export LOCKSTEP_OLD_PYTHON ?= $(CURDIR)/$(OLD_PEERS)/bin/python
export LOCKSTEP_TEST_CASES := $(CURDIR)/build/backend-cases

.PHONY: setup demo test test-cpp test-python test-wheel test-newest sanitize fuzz lint format tidy bench acceptance \
        wheel clean

setup: .venv/.package .venv/.peers

.venv/.tools: pyproject.toml
	PYTHON=$(PYTHON) tools/toolchain.sh
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) 'pip>=23.1'
	$(REQUIREMENTS) build run | $(BIN)/python -m pip install -r /dev/stdin
	touch $@

# An editable install gets no bytecode. Under PYTHONDONTWRITEBYTECODE each worker would compile its modules again.
.venv/.package: .venv/.tools $(SOURCES)
	$(BIN)/python -m pip install $(BUILD_FLAGS) --editable .
	$(BIN)/python -m compileall -q python/lockstep
	touch $@

.venv/.peers: .venv/.tools
	$(REQUIREMENTS) build test lint | $(PIP) -r /dev/stdin
	$(PIP) --no-deps 'pnnx>=20261020'  # It asks for torch, which its program does not use.
	$(BIN)/python tools/fetch_pytorch_cases.py
	touch $@

$(OLD_PEERS)/.done: .venv/.tools
	$(PYTHON) -m venv $(OLD_PEERS)
	$(OLD_PEERS)/bin/python -m pip install --quiet onnxruntime==1.26.0 onnx==1.22.0
	touch $@

build/backend-cases/.done: | setup
	rm -rf $(@D)
	$(BIN)/python tools/fetch_pytorch_cases.py
	$(BIN)/python tools/dump_cases.py $(@D)
	touch $@

demo: .venv/.package
	$(BIN)/python examples/demo.py

test: test-cpp test-python

test-cpp: setup build/backend-cases/.done
	cmake --build build/release --target lockstep_tests
	build/release/tests/cpp/lockstep_tests --gtest_brief=1

test-python: setup $(OLD_PEERS)/.done build/backend-cases/.done
	tools/debian-packages.sh test
	$(BIN)/python -m pytest -q -n $(JOBS) tests/python

# A wheel from the release build, which takes seconds and needs this system's libraries, in an environment of its own.
test-wheel: .venv/.package
	rm -rf build/test-wheel
	$(BIN)/python -m pip wheel $(BUILD_FLAGS) --wheel-dir build/test-wheel .
	$(PYTHON) -m venv --without-pip build/test-wheel/env
	$(BIN)/python -m pip --python build/test-wheel/env/bin/python install --quiet --no-compile build/test-wheel/*.whl
	cd / && $(CURDIR)/build/test-wheel/env/bin/lockstep check $(CURDIR)/tests/data/bugs/long-dot

test-newest: build/backend-cases/.done
	tools/test_newest.sh

SANITIZERS ?= address,undefined
sanitize: build/backend-cases/.done
	cmake -S . -B build/sanitize -G Ninja -DLOCKSTEP_TESTS=ON -DLOCKSTEP_SANITIZE=$(SANITIZERS) \
	      -DPython_EXECUTABLE=$(CURDIR)/$(BIN)/python
	cmake --build build/sanitize --target lockstep_tests
	build/sanitize/tests/cpp/lockstep_tests --gtest_brief=1

FUZZ_SECONDS ?= 60
fuzz: sanitize
	tools/debian-packages.sh fuzz
	for target in onnx_model caffe2_net mxnet_checkpoint; do tests/fuzz/run.sh $$target $(FUZZ_SECONDS) || exit; done

lint: setup tidy
	tools/debian-packages.sh lint
	clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff format --check $(PYTHON_DIRS)
	$(BIN)/ruff check $(PYTHON_DIRS)
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# With TIDY_SINCE=<commit>, only the files that have changed since.
tidy: setup
	$(BIN)/python tools/tidy.py build/release $(TIDY_SINCE)

format: .venv/.peers
	tools/debian-packages.sh lint
	clang-format -i $(CXX_FILES)
	$(BIN)/ruff check --fix-only --quiet $(PYTHON_DIRS)
	$(BIN)/ruff format --quiet $(PYTHON_DIRS)

# The real frameworks, each in an environment of its own. To use one that you have, set its variable.
ENVS := $(CURDIR)/build/envs
CONDA := micromamba create -y -q -c conda-forge
LOCKSTEP_TORCH_PYTHON ?= $(ENVS)/torch/bin/python
LOCKSTEP_PADDLE_PYTHON ?= $(ENVS)/paddle/bin/python
LOCKSTEP_CAFFE2_PYTHON ?= $(ENVS)/caffe2/bin/python
LOCKSTEP_MXNET_PYTHON ?= $(ENVS)/mxnet/bin/python
LOCKSTEP_OPTIMUM_PYTHON ?= $(ENVS)/optimum/bin/python
LOCKSTEP_BUILDER_PYTHON ?= $(ENVS)/builder/bin/python
LOCKSTEP_PROVIDERS_PYTHON ?= $(ENVS)/providers/bin/python
LOCKSTEP_LITERT_PYTHON ?= $(ENVS)/litert/bin/python
LOCKSTEP_ONNXRUNTIME_PREFIX ?= $(ENVS)/onnxruntime-cpp
FRAMEWORKS := $(LOCKSTEP_TORCH_PYTHON) $(LOCKSTEP_PADDLE_PYTHON) $(LOCKSTEP_CAFFE2_PYTHON) $(LOCKSTEP_MXNET_PYTHON) \
              $(LOCKSTEP_OPTIMUM_PYTHON) $(LOCKSTEP_BUILDER_PYTHON) $(LOCKSTEP_PROVIDERS_PYTHON) \
              $(LOCKSTEP_LITERT_PYTHON) $(LOCKSTEP_ONNXRUNTIME_PREFIX)
# Only these targets make the environments. A variable that names a missing one would fail a test that can do without.
$(foreach name,TORCH PADDLE CAFFE2 MXNET OPTIMUM BUILDER PROVIDERS LITERT, \
  $(eval bench acceptance: export LOCKSTEP_$(name)_PYTHON := $(LOCKSTEP_$(name)_PYTHON)))
acceptance: export LOCKSTEP_ONNXRUNTIME_PREFIX := $(LOCKSTEP_ONNXRUNTIME_PREFIX)

# conda-forge's build of PyTorch brings no CUDA. It has the Python version of .venv.
$(ENVS)/torch/bin/python: | .venv/.tools
	$(CONDA) -p $(ENVS)/torch python=$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_python_version())') \
	         pip pytorch-cpu torchvision timm transformers onnx
	$@ -m pip install --quiet onnxscript  # conda-forge's is too old for its own PyTorch.

# Two exporters of language models, on top of that PyTorch. optimum needs an older transformers than the builder does.
$(ENVS)/optimum/bin/python: | $(LOCKSTEP_TORCH_PYTHON)
	$(LOCKSTEP_TORCH_PYTHON) -m venv --system-site-packages $(ENVS)/optimum
	$@ -m pip install --quiet --no-deps optimum==2.1.0 optimum-onnx==0.1.0 transformers==4.57.6 huggingface_hub==0.36.2 \
	                                    tokenizers==0.22.2 onnxruntime
	$@ -m pip install --quiet requests

$(ENVS)/builder/bin/python: | $(LOCKSTEP_TORCH_PYTHON)
	$(LOCKSTEP_TORCH_PYTHON) -m venv --system-site-packages $(ENVS)/builder
	$@ -m pip install --quiet --no-deps onnxruntime-genai==0.18.0 onnxruntime

# ONNX Runtime's plug-in providers, with a Vulkan driver that runs on the CPU.
$(ENVS)/providers/bin/python:
	$(CONDA) -p $(ENVS)/providers python=3.11 pip mesa-lavapipe libvulkan-loader
	$@ -m pip install --quiet onnxruntime==1.32.0 onnxruntime-ep-webgpu==0.5.0 onnxruntime-qnn==2.7.0 \
	                          onnxruntime-ep-openvino==1.8.1 onnx

$(ENVS)/paddle/bin/python: | .venv/.tools
	$(PYTHON) -m venv $(ENVS)/paddle
	$(REQUIREMENTS) paddle | $@ -m pip install --quiet -r /dev/stdin

$(ENVS)/onnxruntime-cpp:
	$(CONDA) -p $@ 'onnxruntime-cpp=*=*cpu'

$(ENVS)/caffe2/bin/python:
	$(CONDA) -p $(ENVS)/caffe2 python=3.9 'pytorch=1.10.2=cpu*' 'numpy<1.24' 'protobuf<3.21' future six

$(ENVS)/litert/bin/python:
	$(CONDA) -p $(ENVS)/litert python=3.12 pip
	$@ -m pip install --quiet onnx2tf==2.6.9

$(ENVS)/mxnet/bin/python:
	$(CONDA) -p $(ENVS)/mxnet python=3.11 pip
	$@ -m pip install --quiet mxnet==1.9.1 numpy==1.23.5
	$@ -m pip install --quiet --no-deps gluoncv==0.10.5.post0  # Its own choice of OpenCV needs a display's libraries.
	$@ -m pip install --quiet numpy==1.23.5 'opencv-python-headless<4.10' autocfg matplotlib pandas portalocker scipy \
	                          'setuptools<80' tqdm yacs

bench: setup $(OLD_PEERS)/.done $(LOCKSTEP_TORCH_PYTHON) $(LOCKSTEP_OPTIMUM_PYTHON) $(LOCKSTEP_BUILDER_PYTHON)
	mkdir -p build/bench && rm -f build/bench/figures.json
	$(BIN)/python bench/engine.py --json build/bench/figures.json
	$(BIN)/python bench/gemm.py
	$(BIN)/python bench/trees.py
	$(BIN)/python bench/scale.py
	$(BIN)/python bench/conformance.py
	$(BIN)/python bench/verdicts.py
	$(BIN)/python bench/quantising.py

acceptance: setup wheel test-newest fuzz $(OLD_PEERS)/.done $(FRAMEWORKS)
	for python in $(LOCKSTEP_TORCH_PYTHON) $(LOCKSTEP_PADDLE_PYTHON); do \
	  $$python -m pip install --quiet pytest dist/*.whl && \
	  $$python -m pip install --quiet --force-reinstall --no-deps dist/*.whl || exit; \
	done
	$(BIN)/python -m pytest -q tests/acceptance --ignore tests/acceptance/torch --ignore tests/acceptance/paddle
	$(LOCKSTEP_TORCH_PYTHON) -m pytest -q tests/acceptance/torch
	$(LOCKSTEP_PADDLE_PYTHON) -m pytest -q tests/acceptance/paddle

# One wheel for every Python from 3.10 on and every Linux with glibc 2.28, which carries the libraries that it needs.
wheel: .venv/.tools
	$(PIP) auditwheel patchelf
	PATH=$(CURDIR)/$(BIN):$$PATH tools/wheel-toolchain.sh $(ENVS)
	$(REQUIREMENTS) build | $(ENVS)/portable/bin/python -m pip install --quiet --no-compile -r /dev/stdin
	rm -rf build/wheel dist
	PATH=$(ENVS)/portable/bin:$$PATH CMAKE_PREFIX_PATH=$(ENVS)/portable CC=cc CXX=c++ LDFLAGS=-L$(ENVS)/manylinux \
	  python -m pip wheel --verbose --no-deps --no-build-isolation -Cbuild-dir=build/portable --wheel-dir build/wheel .
	PATH=$(CURDIR)/$(BIN):$$PATH auditwheel repair --plat manylinux_2_28_x86_64 --wheel-dir dist build/wheel/*.whl

clean:
	rm -rf build dist .venv
