# A thin front over CMake's presets: `cmake --preset release` and its kin work without it.

PRESET ?= release
ARGS ?= HuggingFaceTB/SmolLM2-135M-Instruct -p "Hello! What is the capital of France?"
FUZZ_SECONDS ?= 300
PYTHON ?= python3
PREFIX ?= $(if $(filter 0,$(shell id -u)),/usr/local,$(HOME)/.local)
# Ninja's default is two more than the cores, which a small machine lacks the memory for.
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)

BUILD := $(if $(filter release,$(PRESET)),build,build-$(PRESET))

.PHONY: all run install package wheel test fuzz test-clients gpu-check check-newest check-macos lint lint-arm64 format clean configure
.NOTPARALLEL:

all: configure
	cmake --build --preset $(PRESET) --parallel $(JOBS) --target product

run: configure
	cmake --build --preset $(PRESET) --parallel $(JOBS) --target sluice
	$(BUILD)/sluice run $(ARGS)

install: all
	cmake --install $(BUILD) --strip --prefix "$(PREFIX)"

# CMake must find the tools for Debian packages, so they come first.
package:
	@scripts/install-packages.sh package
	@$(MAKE) --no-print-directory all CMAKE_FLAGS="-DSLUICE_ALL_CARDS=ON $(CMAKE_FLAGS)"
	cpack --config $(BUILD)/CPackConfig.cmake
	cmake --build --preset $(PRESET) --parallel $(JOBS) --target standalone

wheel:
	@scripts/install-packages.sh build
	CMAKE_ARGS="$(CMAKE_FLAGS)" CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) \
	  $(PYTHON) -m pip wheel --verbose --no-deps --wheel-dir build/packages .

test: configure
	cmake --build --preset $(PRESET) --parallel $(JOBS)
	ctest --preset $(PRESET) --parallel $(JOBS) --no-tests=error $(CTEST_FLAGS)

test-clients: configure
	@scripts/install-packages.sh clients
	cmake --build --preset $(PRESET) --parallel $(JOBS) --target sluice scripted_server
	venv=$$(scripts/python-env.sh tests/clients/requirements.txt) && SLUICE=$(CURDIR)/$(BUILD)/sluice \
	  PYTHONPATH=tests/server timeout --verbose --kill-after 10 900 \
	  "$$venv/bin/python" -B -m unittest discover --start-directory tests/clients --pattern '*_test.py'
	venv=$$(scripts/python-env.sh tests/agents/requirements.txt) && SLUICE=$(CURDIR)/$(BUILD)/sluice \
	  PYTHONPATH=tests/server timeout --verbose --kill-after 10 900 scripts/only-loopback.sh \
	  "$$venv/bin/python" -B -m unittest discover --start-directory tests/agents --pattern '*_test.py'

fuzz:
	@$(MAKE) --no-print-directory configure PRESET=fuzz
	cmake --build --preset fuzz --parallel $(JOBS)
	scripts/fuzz.sh build-fuzz $(FUZZ_SECONDS) $(TARGETS)

gpu-check:
	@$(MAKE) --no-print-directory configure CMAKE_FLAGS="-DSLUICE_ALL_CARDS=ON $(CMAKE_FLAGS)"
	@grep -q card_tests $(BUILD)/build.ninja || { echo "This needs the nvcc of CUDA 13." >&2; exit 1; }
	cmake --build --preset $(PRESET) --parallel $(JOBS) --target sluice card_tests offload_bench
	scripts/bundle-gpu-check.sh $(BUILD)

check-newest:
	@scripts/check-newest.sh

# It takes the other libraries' headers from check-newest.
check-macos: check-newest
	@$(MAKE) --no-print-directory configure PRESET=arm64
	venv=$$(scripts/python-env.sh scripts/macos-requirements.txt) && "$$venv/bin/python" scripts/check_macos.py \
	  build-arm64 "$${XDG_CACHE_HOME:-$$HOME/.cache}/sluice/newest/include"

lint:
	@$(MAKE) --no-print-directory configure PRESET=lint
	@scripts/lint.sh check build-lint

# These sources reach the lines that only Arm compiles.
lint-arm64:
	@$(MAKE) --no-print-directory configure PRESET=arm64
	scripts/tidy.py --build build-arm64 src/ops/cpu/kernels/matrix.cpp src/ops/cpu/isa.cpp src/base/thread_pool.cpp

format:
	@scripts/lint.sh format

clean:
	rm -rf build build-lint build-sanitize build-threads build-arm64 build-fuzz build-newest build-wheel

configure:
	@scripts/install-packages.sh build $(PRESET)
	cmake --preset $(PRESET) --log-level=WARNING $(CMAKE_FLAGS)
