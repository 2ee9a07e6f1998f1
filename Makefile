PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test calibrate bench gpu gallery

run: .venv/.installed
	$(BIN)/nngp $(ARGS)

test: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n 2

calibrate: .venv/.installed
	$(BIN)/python calibration/calibrate.py $(ARGS)

bench: .venv/.installed
	$(BIN)/python benchmarks/run.py $(ARGS)

gpu: .venv/.installed-dev
	$(BIN)/python -c "import nngp_torch.workers as w; w.pick_device('cuda')"
	$(BIN)/pytest -q -k cuda
	$(BIN)/python benchmarks/run.py --device cuda $(ARGS)

gallery: .venv/.installed
	$(BIN)/python docs/make_gallery.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@ .venv/.installed
