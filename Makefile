# Each target installs what it needs first. More targets are in make/*.mk.
SHELL := bash
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/memtally-dev
ENV := $(CACHE)/envs/main
PYTHON := $(ENV)/bin/python
C_FILES = $(shell git ls-files --cached --others --exclude-standard '*.c' '*.h')
export CACHE

.PHONY: build build-packages packages env test test-unit test-programs test-matrix
.PHONY: demo wheel bench lint format clean

build: build-packages
	cmake --preset default --log-level=WARNING $(CMAKE_OPTIONS)
	cmake --build build

build-packages:
	@scripts/install-packages scripts/packages/build.txt

packages: build-packages
	@scripts/install-packages scripts/packages/*.txt

env: packages
	@scripts/make-env main /usr/bin/python3 tests/requirements/*.txt

test: test-unit test-programs

test-unit: build
	ctest --test-dir build --output-on-failure --timeout 300 -j2

test-programs: build env
	$(PYTHON) -m pytest --numprocesses 2 --dist loadfile

test-matrix: build env
	scripts/test-matrix $(ONLY)

demo: build
	@scripts/make-env demo /usr/bin/python3 <(printf 'numpy\ntorch\n')
	-build/bin/memtally run -- $(CACHE)/envs/demo/bin/python -B bench/workloads/torch_leak.py 1200

wheel: build-packages
	@scripts/make-env wheel /usr/bin/python3 <(printf 'auditwheel\npatchelf\n')
	scripts/build-wheel $(CACHE)/envs/wheel/bin/python dist

bench: build env
	@scripts/install-packages bench/packages.txt
	$(PYTHON) bench/run.py $(ONLY)

# Only here are warnings errors, so that a newer compiler's cannot stop a user's build.
lint: CMAKE_OPTIONS = -DCMAKE_C_FLAGS=-Werror
lint: build env
	$(ENV)/bin/clang-format --dry-run --Werror $(C_FILES)
	run-clang-tidy -quiet -p build >build/clang-tidy.log 2>&1 || \
		{ grep -A3 'error: ' build/clang-tidy.log; exit 1; }
	$(ENV)/bin/ruff check
	$(ENV)/bin/ruff format --check
	$(ENV)/bin/mypy
	shellcheck .ci/run $$(grep -ls '^#!/usr/bin/env bash' scripts/*)

format: env
	$(ENV)/bin/clang-format -i $(C_FILES)
	$(ENV)/bin/ruff format

clean:
	rm -rf build

-include make/*.mk
