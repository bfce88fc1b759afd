PYTHON ?= python3.14
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST ?= build/oldest
# Stimela does not run on Python 3.14 yet, so it has an environment of its own.
STIMELA_PYTHON ?= PYENV_VERSION=3.13 python3.13
STIMELA_VENV ?= build/stimela

.PHONY: demo test lint pytest test-oldest install stimela generate shelf

demo: install
	$(BIN)/python examples/demo.py demo

# The checks run side by side, and so do the two installations.
test:
	$(MAKE) --no-print-directory --jobs 2 lint pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tests start many processes, which would each compile the package if bytecode could not be kept.
pytest: stimela
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 2 --dist loadfile

install: $(VENV)/installed

# Most of torch is never imported, so compiling it all now would only take time.
$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile -c constraints.txt -e ".[test]"
	touch $@

stimela: install $(STIMELA_VENV)/installed
	ln -sf $(abspath $(STIMELA_VENV))/bin/stimela $(BIN)/

$(STIMELA_VENV)/libraries:
	$(STIMELA_PYTHON) -m venv $(STIMELA_VENV)
	$(STIMELA_VENV)/bin/pip install --quiet --no-compile "stimela>=2.1.4" "cult-cargo>=0.2.1"
	touch $@

# It imports pfb_airi only to find the cabs and the recipes, which needs none of our dependencies.
# This waits for `install`, since both write the checkout's metadata.
$(STIMELA_VENV)/installed: $(STIMELA_VENV)/libraries | install
	$(STIMELA_VENV)/bin/pip install --quiet --no-deps --ignore-requires-python -e .
	touch $@

# The tests again, with every dependency at exactly its lower bound in pyproject.toml.
test-oldest: $(OLDEST)/installed $(STIMELA_VENV)/installed
	ln -sf $(abspath $(STIMELA_VENV))/bin/stimela $(OLDEST)/bin/
	$(OLDEST)/bin/pytest $(TESTS)

$(OLDEST)/installed: pyproject.toml tests/lower_bounds.py
	$(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/python tests/lower_bounds.py > $(OLDEST)/lower-bounds.txt
	$(OLDEST)/bin/pip install --no-compile -c $(OLDEST)/lower-bounds.txt -e ".[test]"
	touch $@

# The cabs and docs/options.md, from the declarations in pfb_airi/options.
generate: install
	$(BIN)/python -m pfb_airi.generate .

# Train the shipped denoisers from nothing, each from its own seed. An interrupted run resumes.
# `airi` makes the images. `independent` is only compared with it, and is trained for a quarter as long.
SHELF ?= build/shelf
NETWORKS := airi independent
BASE_airi := --steps 9000 --seed 1
TUNED_airi := --steps 7000 --seed 11
LAST_airi := --steps 500 --seed 21
BASE_independent := --steps 3000 --seed 2
TUNED_independent := --steps 700 --seed 12
LAST_independent := --steps 300 --seed 22
TRAIN := OPENBLAS_NUM_THREADS=1 $(BIN)/pfb-airi train --threads 1 --noise-level 1e-6 --batch-pixels 65536

shelf: $(NETWORKS:%=$(SHELF)/%.safetensors)
	cp $^ $(^:.safetensors=.json) pfb_airi/priors/weights/

$(NETWORKS:%=$(SHELF)/base-%.safetensors): $(SHELF)/base-%.safetensors: | install
	$(TRAIN) --output $@ --learning-rate 4e-3 $(BASE_$*)

$(NETWORKS:%=$(SHELF)/tuned-%.safetensors): $(SHELF)/tuned-%.safetensors: $(SHELF)/base-%.safetensors
	$(TRAIN) --output $@ --learning-rate 1e-3 --initial $< $(TUNED_$*)

$(NETWORKS:%=$(SHELF)/%.safetensors): $(SHELF)/%.safetensors: $(SHELF)/tuned-%.safetensors
	$(TRAIN) --output $@ --learning-rate 1e-4 --initial $< --faint-cases $(LAST_$*)
