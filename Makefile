# `make test`, `test-setup`, `test-matrix`, `demo` and the `bench` targets set up their own virtual
# environment. The other targets use the tools on PATH.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
C_FILES = $(shell find core bench -name '*.[ch]')
COMPILER_FILES = $(filter-out core/cpu/kernels/% core/runtime/% core/tf/% core/tests/% bench/%,$(C_FILES))
ARM_CC = aarch64-linux-gnu-gcc
CONFIGURE = cmake -G Ninja --log-level=WARNING
# Most of TensorFlow's modules are never imported, so each is byte-compiled when it first is.
INSTALL = -m pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE
# Its own requirement would install a second flavour of TensorFlow over tensorflow-cpu.
INSTALL_KERAS_2 = $(BIN)/python $(INSTALL) --no-deps "tf_keras==2.22.*"

.PHONY: dev stand-in test test-setup test-matrix check test-c test-arm test-python test-gpu
.PHONY: wheels test-macos test-zig
.PHONY: test-clang test-avx2 test-library lint lint-stand-in fuzz fuzz-ops demo bench-setup bench bench-long clean

# An incremental build, after which PYTHONPATH=src imports the checkout.
BUILD ?= build
dev: $(BUILD)/build.ninja
	@cmake --build $(BUILD) --target stepfuse
	@ln -sf ../../$(BUILD)/libstepfuse.so src/stepfuse/libstepfuse.so
	@ln -sfn ../../core src/stepfuse/include

# A device that TensorFlow takes for a GPU. It is built against the TensorFlow on PATH.
stand-in: build/libstand_in.so
build/libstand_in.so: tests/stand_in/device.cc build/tensorflow.flags
	$(CXX) -shared -fPIC -O1 -w $< -o $@ $$(cat build/tensorflow.flags)

build/tensorflow.flags: $(wildcard $(VENV)/test-tools) | build/build.ninja
	python -c "import tensorflow as tf; c = tf.sysconfig; \
	    print(*c.get_compile_flags(), *c.get_link_flags(), '-DNDEBUG')" > $@.new
	mv $@.new $@

build/build.ninja:
	$(CONFIGURE) -B build -DCMAKE_C_FLAGS="-O2 -g1"

build-clang/build.ninja:
	$(CONFIGURE) -B $(@D) -DCMAKE_C_FLAGS="-O2 -g" -DCMAKE_C_COMPILER=clang

build-address/build.ninja:
	$(CONFIGURE) -B $(@D) -DCMAKE_C_FLAGS="-O1 -g1" -DSTEPFUSE_SANITIZE=address,undefined

build-thread/build.ninja:
	$(CONFIGURE) -B $(@D) -DCMAKE_C_FLAGS="-O1 -g" -DSTEPFUSE_SANITIZE=thread

build-arm/build.ninja:
	$(CONFIGURE) -B $(@D) -DCMAKE_C_FLAGS=-O2 -DCMAKE_C_COMPILER=$(ARM_CC) \
	    -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
	    "-DCMAKE_CROSSCOMPILING_EMULATOR=qemu-aarch64;-L;/usr/aarch64-linux-gnu"

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Only the dependencies stay, since the tests import the checkout. `test-matrix` tests the wheel.
$(VENV)/test-tools: pyproject.toml | $(BIN)/python
	$(BIN)/python $(INSTALL) --config-settings wheel.cmake=false ".[cpu,test]"
	$(BIN)/python -m pip uninstall --quiet --yes stepfuse
	$(INSTALL_KERAS_2)
	touch $@

test-setup: $(VENV)/test-tools
	PATH="$(BIN):$$PATH" $(MAKE) dev

test: test-setup
	PATH="$(BIN):$$PATH" $(MAKE) check

# Each row names a Python, a TensorFlow and a Keras. Micromamba brings the Python, and the installed
# package is given the tests that depend on those versions.
MATRIX = 3.10-2.19-3.7 3.10-2.21-3.12 3.11-2.19-3.9 3.12-2.20-3.11 3.13-2.21-3.14 3.14-2.22-3.16
PYTHON_TESTS = $(patsubst %,tests/%.py,test_function eager/test_instrumenting eager/test_random_python)
PYTHON_TESTS += tests/eager/test_packages.py
MATRIX_TESTS = $(PYTHON_TESTS) $(patsubst %,tests/%.py,test_grappler test_xla test_versions)
MATRIX_TESTS += tests/test_retracing.py
test-matrix: $(MATRIX:%=test-on-%)
test-on-%: version = $(word $1,$(subst -, ,$*))
test-on-%:
	micromamba create --quiet --yes --prefix $(abspath build-matrix/$*) --channel conda-forge \
	    python=$(call version,1) pip
	build-matrix/$*/bin/python $(INSTALL) ".[cpu]" pytest \
	    "tensorflow-cpu==$(call version,2).*" "keras==$(call version,3).*"
	build-matrix/$*/bin/python -m pytest --quiet -o pythonpath=tests $(MATRIX_TESTS)

check: test-c $(if $(shell command -v $(ARM_CC)),test-arm) test-python
check: $(if $(shell command -v $(CXX)),test-gpu lint-stand-in) lint

test-c: build/build.ninja build-address/build.ninja build-thread/build.ninja
test-arm: build-arm/build.ninja
test-c test-arm:
	set -e; for folder in $(^D); do \
	    cmake --build $$folder --target tests; \
	    ctest --test-dir $$folder --output-on-failure --parallel 2; \
	done

PYTEST = pytest --quiet --numprocesses auto
test-python: dev
	$(PYTEST) --dist loadfile --no-loadscope-reorder

# Any other tests can be named here, to run them beside the simulated GPU.
GPU_TESTS ?= tests/gpu
test-gpu: dev stand-in
	$(PYTEST) --stand-in $(GPU_TESTS)

# Clang builds the library and the generated code. `make dev` puts the usual library back.
test-clang:
	CC=clang $(MAKE) test-python BUILD=build-clang

test-zig:
	CC="$$(PYTHONPATH=src python -c "import shlex; from stepfuse.backend import toolchain as t; \
	    print(shlex.join([t.bundled(), *t.ZIG_FLAGS]))")" $(MAKE) test-python

wheels: $(VENV)/test-tools
	$(BIN)/python tools/wheels.py

# Nothing runs here. The wheel is built, and TensorFlow's must have each symbol that it looks up.
MACOS_TENSORFLOW ?= 2.22.*
test-macos: $(VENV)/test-tools
	rm -rf build-macos
	$(BIN)/python tools/wheels.py macos --into build-macos
	$(BIN)/python -m pip download --quiet --no-deps --only-binary :all: --dest build-macos \
	    --platform macosx_12_0_arm64 --python-version 3.12 "tensorflow==$(MACOS_TENSORFLOW)"
	$(BIN)/python tools/symbols.py build-macos/stepfuse-*.whl build-macos/tensorflow-*.whl

test-avx2:
	STEPFUSE_AVX512=off $(MAKE) test-python

lint:
	ruff check .
	ruff format --check .
	mypy
	PYTHONPATH=src lint-imports --no-cache
	clang-format --dry-run --Werror $(C_FILES) tests/stand_in/device.cc
	printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -P 2 -I FILE clang-tidy --quiet FILE -- \
	    -std=c11 -Icore -D_GNU_SOURCE -DSF_VECTOR_BYTES=16 -DSF_KERNEL_SET=16 -DSF_REAL_BITS=32 \
	    -DROUTINE_TABLE=sf_routines_16

lint-stand-in: build/tensorflow.flags
	clang-tidy --quiet tests/stand_in/device.cc -- -w \
	    $$(sed 's/-I/-isystem /g' build/tensorflow.flags)

# Feeds the compiler damaged graph text for FUZZ_SECONDS. Needs Clang and its libFuzzer.
FUZZ_SECONDS ?= 300
fuzz:
	mkdir -p build-fuzz/corpus
	clang -g -O1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -Icore -D_GNU_SOURCE \
	    core/tests/fuzz/graph_text.c $(filter %.c,$(COMPILER_FILES)) \
	    -o build-fuzz/fuzz
	cd build-fuzz && ./fuzz -max_total_time=$(FUZZ_SECONDS) -rss_limit_mb=4096 corpus ../core/tests/graphs

# Eight cases a seed. Some mutants hang or crash stock TensorFlow, so their worker is replaced.
# Where oneDNN and Eigen disagree about NaN, we follow Eigen.
SEEDS ?= 0:2800
fuzz-ops: export TF_ENABLE_ONEDNN_OPTS = 0
fuzz-ops: dev
	STEPFUSE_TEST_SEEDS=$(SEEDS) pytest --quiet --tb=line tests/ops/test_fuzz.py --numprocesses auto \
	    --max-worker-restart 100 -o faulthandler_timeout=15 -o faulthandler_exit_on_timeout=true

# A library's own tests, with eager code forced hot. The library must be installed.
test-library: dev
	python tools/library_tests.py $(CHECKOUT) $(LIBRARY_FLAGS)

demo: $(BIN)/python
	$(BIN)/python -m pip install --quiet ".[cpu]"
	$(BIN)/python examples/demo.py

# Like Keras 2, these three libraries would install a second flavour of TensorFlow. Modules are
# byte-compiled now, or the first run that imports one would be charged for it.
bench-setup: $(BIN)/python
	$(BIN)/python -m pip install --quiet ".[cpu,bench]"
	$(BIN)/python -m pip install --quiet --no-deps \
	    "gpflow==2.11.*" "spektral==1.3.*" "tensorflow-recommenders==0.7.*"
	$(INSTALL_KERAS_2) --compile

bench: bench-setup
	@PATH="$(BIN):$$PATH" python bench/programs.py $(BENCH_FLAGS)

bench-long: bench-setup
	$(BIN)/python -m pip install --quiet torch
	@PATH="$(BIN):$$PATH" python bench/run.py $(BENCH_FLAGS)

clean:
	rm -rf build build-* src/stepfuse/libstepfuse.so src/stepfuse/include
