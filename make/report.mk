.PHONY: fuzz-record

fuzz: fuzz-record

FUZZ_SECONDS ?= 60
RECORD_FUZZ := build/fuzz-record

fuzz-record: packages
	@scripts/install-packages tests/fuzz/packages.txt
	cmake -B $(RECORD_FUZZ) -G Ninja --log-level=WARNING -DMEMTALLY_TESTS=ON -DCMAKE_C_COMPILER=clang \
		-DCMAKE_C_FLAGS="-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all \
		-fno-sanitize=pointer-overflow"
	cmake --build $(RECORD_FUZZ) --target fuzz_record
	mkdir -p $(RECORD_FUZZ)/corpus
	gzip -dc tests/data/format-1.record.gz >$(RECORD_FUZZ)/corpus/format-1
	cd $(RECORD_FUZZ) && bin/fuzz_record -max_total_time=$(FUZZ_SECONDS) -timeout=10 corpus
