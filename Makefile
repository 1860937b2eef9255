PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed
# A program that any Python can run. Its range is requires-python in pyproject.toml.
SUPPORTED := import sys; v = sys.version_info[:2]; (3, 11) <= v < (3, 14) or sys.exit( \
	"nbsrc needs Python 3.11 to 3.13, but %s is Python %d.%d." % ((sys.executable,) + v))

.PHONY: report test lab lint sync

report: $(READY)  ## Run every notebook and write reports/html/index.html
	$(BIN)/nbsrc report

test: $(READY)
	$(BIN)/pytest -n 2 --dist loadgroup

lab: $(READY)
	$(BIN)/jupyter lab notebooks

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

sync: $(READY)  ## Bring each pair in step from its newer file, and clear the outputs
	$(BIN)/python tools/sync_pairs.py

$(READY): pyproject.toml constraints.txt | $(BIN)/pip
	@$(BIN)/python -c '$(SUPPORTED)' || { echo "Delete .venv, and run make again." >&2; exit 1; }
	@echo "Installing into .venv. On Linux, PyTorch brings several GB of CUDA libraries;"
	@echo "the README shows how to go without them."
	$(BIN)/python -m pip install -c constraints.txt -e ".[dev]"
	touch $@

# Nothing is made with the wrong Python, and a new .venv that could not be finished is removed.
$(BIN)/pip:
	@$(PYTHON) -c '$(SUPPORTED)' || { echo "Name one, as in: make PYTHON=python3.11" >&2; exit 1; }
	@test -e .venv || $(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }
	@test -e $@ || $(BIN)/python -m ensurepip --default-pip
