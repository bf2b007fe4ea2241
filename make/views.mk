# The programs that read the exports, and the linters for the pages' scripts.
.PHONY: lint-web format-web

# Debian 13 has split it from Prometheus.
$(CACHE)/tools/promtool: | packages
	scripts/fetch-tool "$$(apt-cache pkgnames promtool | grep -x promtool || echo prometheus)" $@

# The Go toolchain carries pprof, and its package is named for the release's version of Go.
$(CACHE)/tools/pprof: | packages
	scripts/fetch-tool "$$(apt-cache depends golang-go | grep -om1 'golang-1[0-9.]*-go')" $@

lint-web: bindings/js/node_modules/.package-lock.json
	cd src/web && ../../bindings/js/node_modules/.bin/eslint --max-warnings 0
	bindings/js/node_modules/.bin/prettier --print-width 100 --check src/web

format-web: bindings/js/node_modules/.package-lock.json
	bindings/js/node_modules/.bin/prettier --print-width 100 --write src/web

test-programs: $(CACHE)/tools/promtool $(CACHE)/tools/pprof
lint: lint-web
format: format-web
