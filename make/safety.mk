# Checks that memtally does no harm, and takes none from bad files.
.PHONY: test-sanitizers test-kills test-harmless fuzz

test: test-sanitizers

test-sanitizers: packages
	scripts/test-sanitized address,undefined
	scripts/test-sanitized thread 'api|thread|spans'

test-kills: build
	KILLS=10000 build/unit/test_record_threads

test-harmless: build
	scripts/install-packages <(/usr/bin/python3 -V | sed -E 's/Python (3\.[0-9]+).*/libpython\1-testsuite/')
	scripts/make-env harmless /usr/bin/python3 tests/harmless/requirements.txt
	$(CACHE)/envs/harmless/bin/python tests/harmless/compare_suites.py build/bin/memtally
