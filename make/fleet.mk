.PHONY: clickhouse

test-programs bench: clickhouse

clickhouse: packages
	@scripts/fetch-clickhouse
