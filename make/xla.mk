.PHONY: julia

test-programs bench: julia

julia: env
	@test -e $(CACHE)/julia/.installed || \
		{ $(PYTHON) scripts/install-conda $(CACHE)/julia 'julia>=1.11' && \
		touch $(CACHE)/julia/.installed; }
