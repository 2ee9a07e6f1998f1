PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test calibrate bench gpu offline wheels gallery reference

# A GPU's machine often has its own torch and no network. Then `gpu` uses that Python, and adds to it
# only this package and what `wheels` has gathered elsewhere.
HAS_TORCH := $(shell $(PYTHON) -c "import importlib.util as u; print(u.find_spec('torch') or '')")
GPU_PYTHON := PYTHONPATH="$(CURDIR):$(CURDIR)/.offline" $(if $(HAS_TORCH),$(PYTHON),$(BIN)/python)
OFFLINE_INSTALL := $(PYTHON) -m pip install -q --disable-pip-version-check --no-index --no-deps --target .offline
PURE_WHEELS := hydra-core omegaconf antlr4-python3-runtime rich markdown-it-py mdurl pygments arviz-stats
WHEEL_PLATFORM ?= manylinux2014_x86_64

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

gpu: $(if $(HAS_TORCH),offline,.venv/.installed-dev)
	@$(GPU_PYTHON) -c "import torch, sys; torch.cuda.is_available() or sys.exit('torch sees no CUDA device')"
	$(GPU_PYTHON) -m pytest -q -rfEs -n 4 -k "cuda or test_devices"; tests=$$?; \
	$(GPU_PYTHON) benchmarks/run.py --device cuda $(ARGS) && exit $$tests

offline:
	rm -rf .offline
	$(OFFLINE_INSTALL) --no-build-isolation .
	$(if $(wildcard .wheels/*.whl),$(OFFLINE_INSTALL) --find-links .wheels $(PURE_WHEELS) PyYAML)

wheels: | $(BIN)/python
	$(BIN)/pip wheel -q -c constraints.txt --no-deps -w .wheels $(PURE_WHEELS)
	for version in 3.11 3.12 3.13; do \
		$(BIN)/pip download -q -c constraints.txt --no-deps -d .wheels --only-binary :all: \
			--python-version $$version --platform $(WHEEL_PLATFORM) PyYAML || exit; \
	done

gallery: .venv/.installed
	$(BIN)/python docs/make_gallery.py

reference: .venv/.installed-dev
	$(BIN)/python docs/make_reference.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@ .venv/.installed
