# The QEMU guest, in which the kernel may kill for memory.
.PHONY: guest test-recipes

test-programs: guest

guest: packages
	@scripts/fetch-guest $(CACHE)/guest

# The recipes of docs/containers.md, on a real Docker and a real Slurm in the guest.
test-recipes: build env guest
	@scripts/fetch-unpacked $(CACHE)/recipes docker.io slurmctld slurmd slurm-client
	$(PYTHON) -m pytest tests/recipes.py
