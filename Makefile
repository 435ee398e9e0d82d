# The way in for people and for CI. Each target first installs the packages that it lacks.

PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
STRICT ?=
WHOLE ?=
PYTHON ?= python3

# pip would pick the compiler by another name than CMake, and so share no cached objects with it.
ifeq ($(origin CXX),default)
export CXX := c++
endif

# The default status of a sanitizer's finding is 1, which tests expect of a command that fails.
export ASAN_OPTIONS ?= exitcode=66
export UBSAN_OPTIONS ?= exitcode=66:print_stacktrace=1

export CMAKE_ARGS := -DFARSPAN_WERROR=$(if $(STRICT),ON,OFF)
CONFIGURE := cmake --log-level=WARNING $(CMAKE_ARGS) --preset
BUILD := cmake --build
# Without WHOLE, each sanitizer gets a share of the tests of these programs.
ASAN_SUITES := unit pool store paging tenancy collective
TSAN_SUITES := pool store paging collective array_threads
suites = $(if $(WHOLE)$(ARGS),all,$(1:%=%_test) farspan-store-faults)
# Under a lock, since another make may be at it: see `variants`.
variant = mkdir -p build-$(1) && flock build-$(1) sh -c \
  '$(CONFIGURE) $(1) $(2) && $(BUILD) build-$(1) --target $(3)'
BUILD_ASAN := $(call variant,asan,-DFARSPAN_WERROR=OFF,$(call suites,$(ASAN_SUITES)) fuzzers \
  farspan_cuda_double farspan_nvml_double)
BUILD_TSAN := $(call variant,tsan,-DFARSPAN_WERROR=OFF,$(call suites,$(TSAN_SUITES)))
BUILD_NO_CUDA := $(call variant,no-cuda,,all)
RUN_TESTS := scripts/run-tests $(if $(STRICT),--may-skip gpu)
PYTEST := -m pytest --quiet $(if $(STRICT),--may-skip gpu) $(if $(WHOLE),--whole)
TORCH := build/venv/torch/bin/python
PACKAGE_SOURCES := CMakeLists.txt pyproject.toml $(shell find cmake include python src -type f)
# A sanitizer's runtime may abort where the kernel randomises addresses widely.
FIXED_ADDRESSES = $(shell setarch -R true 2>/dev/null && echo setarch -R)
# These take long under the sanitizers, and run the same code as others that are kept.
SLOW := /shm$$|Rolling|For1024Ranks|EverySchedule|EveryHalf|Runner.N|ASplitValue|LargerThanAnyNode
SLOW := $(SLOW)|RandomOperations(On|With)
space := $() $()
# Every $(2)th test of the suites $(1).
share = $(or $(ARGS),$(if $(WHOLE),,-L '^($(subst $(space),|,$(1)))$$' -I 1,,$(2) -E '$(SLOW)'))

export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
export PIP_ROOT_USER_ACTION := ignore

.DEFAULT_GOAL := build
.NOTPARALLEL:
.PHONY: build demo test test-all test-asan test-tsan test-no-cuda test-model test-bench lint \
        format bench gpu-bundle install clean help configure everything peers python wheel \
        test-cpp test-python test-torch test-wheel bench-torch test-faults bench-reliability \
        test-guest test-kubernetes test-fuzz bench-rdma bench-paging test-run variants test-nbdkit \
        test-store-faults test-serving bench-store bench-prefix bench-sharing \
        test-dpdk bench-dpdk bench-lookup bench-collective test-soak test-docs bench-scale

build: configure ## Build build/bin/farspan and the library, and nbdkit's plug-in if it can
	$(BUILD) build --target farspan_command farspan farspan_nbdkit

demo: configure ## Search a matrix 16 times the budget, held by four nodes (ARGS=...)
	$(BUILD) build --target farspan_command
	build/bin/farspan demo $(ARGS)

python: .venv/installed ## Install the Python package in .venv (PYTHON=python3)

wheel: build/venv/wheel/ready ## Build a wheel in dist/ that carries its libraries
	@scripts/install-packages build python
	rm -rf dist build/wheel
	@echo 'Compiling the wheel, which takes some minutes.'
	build/venv/wheel/bin/pip wheel --quiet --no-deps --no-build-isolation --wheel-dir build/wheel .
	PATH="$(CURDIR)/build/venv/wheel/bin:$$PATH" auditwheel repair --exclude 'librte_*' \
	  --wheel-dir dist build/wheel/*.whl

test: test-cpp test-python ## Run these two:

test-cpp: everything ##   the tests of the library and command (ARGS="-L cli" goes to ctest)
	$(RUN_TESTS) build $(ARGS)

test-python: python everything ##   the package, launchers, topo, plan and doctor (ARGS=... goes to pytest)
	.venv/bin/python $(PYTEST) tests/python tests/machine tests/collective $(ARGS)

# Those that need `variants` come late, so that it can run beside the others.
test-all: test-guest test-dpdk test-nbdkit test-run test-kubernetes test-wheel test-model test-torch
test-all: test-serving test-docs test-asan test-tsan test-fuzz test-no-cuda test-bench ## Run these:

test-asan: python ##   tests under the address and undefined-behaviour sanitizers
	@scripts/install-packages build test sanitize
	$(BUILD_ASAN)
	$(RUN_TESTS) build-asan $(call share,$(ASAN_SUITES),2)
	.venv/bin/python $(PYTEST) tests/machine --build build-asan

test-tsan: ##   tests under the thread sanitizer
	@scripts/install-packages build test sanitize
	$(BUILD_TSAN)
	$(FIXED_ADDRESSES) $(RUN_TESTS) build-tsan $(call share,$(TSAN_SUITES),3)

test-fuzz: ##   libFuzzer on users' files, the wire, the catalog and spill files (ARGS="--seconds 600")
	@scripts/install-packages build test sanitize
	$(BUILD_ASAN)
	$(FIXED_ADDRESSES) tests/fuzz/run build-asan $(ARGS)

test-no-cuda: ##   a build with no CUDA toolkit and no DPDK
	@scripts/install-packages build test
	$(BUILD_NO_CUDA)

test-nbdkit: python everything ##   the block export, with fio
	@scripts/install-packages nbdkit
	.venv/bin/python $(PYTEST) tests/nbdkit $(ARGS)

test-dpdk: python everything ##   DPDK on memif and af_packet
	.venv/bin/python $(PYTEST) tests/dpdk $(ARGS)

test-guest: python everything ##   RDMA over Soft-RoCE, NUMA placement and swap, in an emulated machine
	@scripts/install-packages guest nbdkit
	.venv/bin/python $(PYTEST) tests/guest $(ARGS)

test-kubernetes: python build build/kubernetes/ready ##   claims, the chart and the other deployment files
	@scripts/install-packages test kubernetes
	.venv/bin/python $(PYTEST) tests/kubernetes $(ARGS)

test-run: python .venv/data ##   unchanged programs, Arrow and ONNX Runtime on far memory (12 GiB)
	@scripts/install-packages test
	.venv/bin/python $(PYTEST) tests/run $(ARGS)

test-model: build build/venv/torch/ready ##   the demo on GPT-2's weights, which it downloads
	PATH="$(CURDIR)/build/venv/torch/bin:$$PATH" tests/demo/real_model.sh build/bin/farspan

test-torch: build/venv/torch/installed ##   farspan.torch, also on real models, which it downloads
	$(TORCH) $(PYTEST) tests/pytorch $(ARGS)

test-serving: build/venv/torch/installed build/venv/serving/ready ##   the engines' adapters
	build/venv/serving/bin/python $(PYTEST) tests/serving $(ARGS)

test-docs: everything build/venv/torch/installed build/kubernetes/ready ##   every command and snippet of the manual
	@scripts/install-packages kubernetes
	$(TORCH) $(PYTEST) tests/docs $(ARGS)

test-wheel: wheel python ##   pip install of the wheel and of the last commit, in new environments
	.venv/bin/python $(PYTEST) tests/wheel

test-bench: build/venv/mooncake/ready
test-bench: peers build/venv/torch/installed ##   a short run of the benchmarks, which judges no speed
	@scripts/install-packages shaping
	bench/run --build build-peers --smoke --chart build-peers/ratios.svg
	$(BUILD) build-peers --target bench-reliability bench-paging bench-sharing bench-lookup \
	  bench-store-programs bench-collective bench-scale
	bench/collective/compare --build build-peers --smoke
	bench/store --smoke
	bench/dpdk --farspan build-peers/bin/farspan --turns 1 --seconds 0.1
	build-peers/bin/bench-reliability --smoke
	build-peers/bin/bench-paging --smoke
	build-peers/bin/bench-sharing --smoke
	build-peers/bin/bench-lookup --smoke
	build-peers/bin/bench-scale --smoke
	$(TORCH) bench/pytorch/cpu.py --smoke
	$(if $(WHOLE),$(TORCH) bench/pytorch/gpu.py --smoke)
	$(TORCH) bench/pytorch/prefix.py --smoke

test-faults: everything ## Strike a pool with 1,000 faults, and check every byte (ARGS="--seed N")
	build/bin/farspan-faults --faults 1000 $(ARGS)

test-store-faults: everything ## Check ten million gets from a store under faults (ARGS="GETS SEED")
	build/bin/farspan-store-faults $(ARGS)

test-soak: build/venv/torch/installed ## Soak a pool with two tenants and faults (ARGS="--minutes 30")
	$(TORCH) tests/soak/soak.py $(ARGS)

lint: build/venv/lint/ready build/venv/torch/ready ## Check format, types and more (FILES=...)
	@scripts/install-packages build test bench python lint
	$(CONFIGURE) lint
	JOBS=$(JOBS) scripts/lint check $(FILES)

format: build/venv/lint/ready ## Format the sources (FILES=...)
	@scripts/install-packages lint
	scripts/lint format $(FILES)

bench: peers ## Measure against libfabric, UCX, NIXL and Redis, and draw the README's chart (ARGS=...)
	bench/run --build build-peers $(or $(ARGS),--chart docs/ratios.svg)

bench-reliability: everything ## Measure redundancy, failures, repair and placement (ARGS=...)
	$(BUILD) build --target bench-reliability
	build/bin/bench-reliability $(ARGS)

bench-paging: everything ## Measure mappings against streams, and the cache against Leap (ARGS=...)
	$(BUILD) build --target bench-paging
	build/bin/bench-paging $(ARGS)

bench-lookup: everything ## Measure pooling on the nodes against gathering at the client (ARGS=...)
	$(BUILD) build --target bench-lookup
	build/bin/bench-lookup $(ARGS)

bench-scale: everything ## Measure costs at ten times the size, and what would cap a client (ARGS=...)
	$(BUILD) build --target bench-scale
	build/bin/bench-scale $(ARGS)

bench-collective: everything build/venv/torch/installed ## Measure all-reduce against Open MPI and Gloo
	$(BUILD) build --target bench-collective
	bench/collective/compare $(ARGS)

bench-dpdk: everything ## Measure DPDK on memif against TCP (ARGS=...)
	bench/dpdk $(ARGS)

bench-sharing: everything ## Measure fair shares, a crowd of clients and the cost of security (ARGS=...)
	@scripts/install-packages shaping
	$(BUILD) build --target bench-sharing
	build/bin/bench-sharing $(ARGS)

bench-store: peers build/venv/mooncake/ready ## Measure a store against Mooncake and others (ARGS=...)
	$(BUILD) build-peers --target bench-store-programs
	bench/store $(ARGS)

bench-prefix: build/venv/torch/installed ## Measure the first token with a stored prefix (ARGS=...)
	$(TORCH) bench/pytorch/prefix.py $(ARGS)

bench-rdma: build ## Measure against perftest, emulated or (ARGS="--server HOST --device NIC") not
ifeq ($(findstring --device,$(ARGS)),)
	@scripts/install-packages guest
	GUEST_SECONDS=900 tests/guest/run tests/guest/with-rdma bench/rdma --emulated \
	  --device client0 --server-device node0 --memory 64MiB --working-set 16MiB $(ARGS)
else
	@scripts/install-packages perftest
	bench/rdma $(ARGS)
endif

bench-torch: build/venv/torch/installed ## Measure offloading against accelerate (ARGS=...)
	@scripts/install-packages shaping
	$(TORCH) bench/pytorch/cpu.py $(ARGS)

gpu-bundle: everything wheel ## Pack build/gpu-bundle for a GPU machine that is offline
	scripts/gpu-bundle build build/gpu-bundle dist/*.whl

install: build ## Install the command, library and headers (PREFIX=/usr/local)
	cmake --install build --prefix "$(PREFIX)"

clean: ## Remove all that was built
	rm -rf build build-*/ dist .venv

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1|\2/p' Makefile | awk -F'|' '{printf "  %-19s%s\n", $$1, $$2}'
	@echo 'JOBS=N limits the compilers. STRICT=1 fails on warnings, and on skips other than GPU tests.'
	@echo 'WHOLE=1 runs all of the slow suites, of which test-all otherwise runs a share.'

# A new build folder leaves the tests out until they are asked for, so GoogleTest is not needed.
configure:
	@scripts/install-packages build
	$(CONFIGURE) release $(if $(wildcard build/CMakeCache.txt),,-DFARSPAN_TESTS=OFF)

everything:
	@scripts/install-packages build test
	$(CONFIGURE) release -DFARSPAN_TESTS=ON
	$(BUILD) build

# CI runs this beside the tests, which leave the cores idle half the time.
variants:
	@scripts/install-packages build test sanitize
	$(BUILD_ASAN)
	$(BUILD_TSAN)
	$(BUILD_NO_CUDA)

peers: build/nixl/ready
	@scripts/install-packages build test bench
	$(CONFIGURE) peers
	$(BUILD) build-peers --target bench-programs

.venv/installed build/venv/torch/installed: %/installed: %/ready $(PACKAGE_SOURCES)
	@scripts/install-packages build python
	$(@D)/bin/python -m pip install --quiet --no-build-isolation --force-reinstall --no-deps .
	@touch $@

.venv/ready: scripts/requirements-python.txt
	@scripts/install-packages venv
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	@touch $@

.venv/data: scripts/requirements-data.txt .venv/ready
	$(@D)/bin/python -m pip install --quiet --requirement $<
	@touch $@

build/venv/torch/ready: scripts/requirements-torch.txt scripts/requirements-python.txt
	scripts/torch-env $(@D)
	$(TORCH) -m pip install --quiet --requirement $<
	@touch $@

build/venv/serving/ready: scripts/requirements-serving.txt scripts/serving-env build/venv/torch/ready
	scripts/serving-env $(@D) $(TORCH)
	@touch $@

# Only its libraries are used, so it needs neither PyTorch nor CUDA.
build/nixl/ready: scripts/requirements-nixl.txt .venv/ready
	.venv/bin/python -m pip install --quiet --no-deps --upgrade --target $(@D) --requirement $<
	@touch $@

build/kubernetes/ready: scripts/kubernetes-env
	$< $(@D)
	@touch $@

build/venv/%/ready: scripts/requirements-%.txt
	@scripts/install-packages venv
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	@touch $@
