PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed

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

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@
