.PHONY: julia

test-programs bench: julia

julia: env
	@test -e $(CACHE)/julia/.installed || \
		{ $(PYTHON) scripts/install-julia $(CACHE)/julia && touch $(CACHE)/julia/.installed; }
