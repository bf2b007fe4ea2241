.PHONY: test-platforms

test: test-platforms

test-platforms: env
	scripts/test-platforms
