# The npm package: libmemtally in wasm, and the TypeScript around it.
JS := bindings/js
WASM := build/wasm/memtally.wasm
WASM_OWN_SOURCES := $(wildcard src/os/wasi/*.c $(JS)/wasm/*.c)
WASM_SOURCES := $(WASM_OWN_SOURCES) src/capture/webgpu/describe.c src/capture/webgpu/formats.c \
	$(filter-out src/api/previous_run.c src/api/write_events.c, \
		$(wildcard $(addsuffix /*.c,src/api src/observer src/process src/record src/text)))
WASM_FLAGS := --target=wasm32-wasi -std=gnu11 -D_GNU_SOURCE -Iinclude -Isrc
WASM_EXPORTS := malloc free $(addprefix memtally_,ledger report_gap gap error_text span_begin \
	compile_begin execute_begin model_close configure remaining_memory)

.PHONY: js test-js lint-js

js: $(JS)/dist/browser.js

# The library prints no floating point, and a printf without it is much smaller.
$(WASM): $(WASM_SOURCES) $(wildcard include/*.h src/*/*.h src/*/*/*.h $(JS)/wasm/*.h) \
		make/webgpu.mk | packages
	@mkdir -p $(@D)
	@clang $(WASM_FLAGS) -Oz -flto -mbulk-memory -mnontrapping-fptoint -mexec-model=reactor -Wall \
		-Wl,--strip-all,--stack-first $(WASM_EXPORTS:%=-Wl,--export=%) -o $@ $(WASM_SOURCES) \
		-lc-printscan-no-floating-point

# One character for each byte. It compresses a quarter better than base64.
$(WASM).txt: $(WASM)
	@iconv -f latin1 -t utf-8 -o $@ $<

# Any Node from 18 on will do, so Debian's is installed only where there is none.
$(JS)/node_modules/.package-lock.json: $(JS)/package-lock.json
	@command -v npm >/dev/null || printf 'nodejs\nnpm\n' | scripts/install-packages -
	cd $(JS) && npm ci --ignore-scripts --cache $(CACHE)/npm --prefer-offline

$(JS)/dist/browser.js: $(WASM).txt $(JS)/node_modules/.package-lock.json $(JS)/package.json \
		$(wildcard $(JS)/src/*.ts $(JS)/src/*/*.ts)
	cd $(JS) && rm -rf dist && npm run --silent build

lint-js: $(JS)/node_modules/.package-lock.json | packages
	cd $(JS) && npm run --silent lint
	clang-tidy --quiet --checks=-misc-unused-parameters,-clang-analyzer-optin.performance.Padding \
		$(WASM_OWN_SOURCES) -- $(WASM_FLAGS)

# Older wgpu-native libraries, from the wheels that carry versions 22, 24 and 27.
$(CACHE)/wgpu/%/wgpu: | env
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --no-deps --target $(@D) wgpu==$*

test-js: js build
	cd $(JS) && npm test

lint: lint-js
test: test-js
test-programs: $(foreach version,0.19.3 0.22.2 0.29.0,$(CACHE)/wgpu/$(version)/wgpu)
bench: js
