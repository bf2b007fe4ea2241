# The unit tests under sanitizers, and the fuzzers.
.PHONY: test-sanitizers fuzz

test: test-sanitizers

test-sanitizers: packages
	scripts/test-sanitized address,undefined
	scripts/test-sanitized thread 'api|thread|spans'
