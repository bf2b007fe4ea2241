# The checks and benchmarks that need an NVIDIA GPU. See docs/cuda.md.
.PHONY: jax-cuda gpu gpu-env test-gpu bench-gpu gpu-bundle test-gpu-simulated

GPU_ENV := $(CACHE)/envs/gpu
GPU_PYTHON ?= $(GPU_ENV)/bin/python
GPU_BUNDLE := dist/memtally-gpu.tar.gz

test-programs: jax-cuda

# The plugin must be of JAX's own version.
jax-cuda: env
	@version=$$($(PYTHON) -c 'from importlib.metadata import version; print(version("jaxlib"))'); \
	test -e $(ENV)/jax-cuda/jax_cuda13_pjrt-$$version.dist-info || { rm -rf $(ENV)/jax-cuda && \
		$(CACHE)/uv/bin/uv pip install --quiet --no-deps --python $(ENV) --target $(ENV)/jax-cuda \
		jax-cuda13-{plugin,pjrt}==$$version; }

gpu: packages
	@/usr/bin/python3 tests/gpu/machine.py >/dev/null

gpu-env: gpu
ifeq ($(GPU_PYTHON),$(GPU_ENV)/bin/python)
	@scripts/make-env gpu /usr/bin/python3 tests/gpu/requirements.txt
endif

test-gpu: gpu-env build
	$(GPU_PYTHON) tests/gpu/run.py $(ONLY)

bench-gpu: gpu-env build
	$(GPU_PYTHON) bench/gpu.py

gpu-bundle: env
	scripts/build-gpu-bundle $(PYTHON) $(GPU_BUNDLE)

# Both commands, from the unpacked bundle, as far as the simulated driver can take them.
test-gpu-simulated: gpu-bundle jax-cuda
	rm -rf build/memtally-gpu && mkdir -p build && tar -xzf $(GPU_BUNDLE) -C build
	$(PYTHON) tests/cuda_support.py $(PYTHON) build/memtally-gpu/tests/gpu/run.py $(ONLY)
	LAUNCHES=1 TURNS=3 $(PYTHON) tests/cuda_support.py $(PYTHON) build/memtally-gpu/bench/gpu.py
