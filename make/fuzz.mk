.PHONY: fuzzers fuzz-record fuzz-events

fuzz: fuzz-record fuzz-events

FUZZ_SECONDS ?= 60
FUZZ := build/fuzz
FUZZ_LIMITS = -max_total_time=$(FUZZ_SECONDS) -timeout=10

fuzzers: packages
	@scripts/install-packages tests/fuzz/packages.txt
	cmake -B $(FUZZ) -G Ninja --log-level=WARNING -DMEMTALLY_TESTS=ON -DCMAKE_C_COMPILER=clang \
		-DCMAKE_C_FLAGS="-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all \
		-fno-sanitize=pointer-overflow"
	cmake --build $(FUZZ) --target fuzz_record fuzz_events
	mkdir -p $(FUZZ)/records $(FUZZ)/events

fuzz-record: fuzzers
	gzip -dc tests/data/format-1.record.gz >$(FUZZ)/records/format-1
	cd $(FUZZ) && bin/fuzz_record $(FUZZ_LIMITS) records

fuzz-events: fuzzers
	export MEMTALLY_DIR=$$(mktemp -dp /dev/shm); trap 'rm -r $$MEMTALLY_DIR' EXIT; \
		cd $(FUZZ) && bin/fuzz_events $(FUZZ_LIMITS) events $(CURDIR)/tests/data/uploads
