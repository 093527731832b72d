PYTHON ?= python3
VENV ?= .venv
PY := $(VENV)/bin/python
READY := $(VENV)/.ready

# Narrow the grid with lists such as TAUS="1 3". RESULTS=outputs/mine starts from no rows.
RESULTS ?= results
option = $(if $(2),--$(1) $(2))
GRID = --results $(RESULTS) $(call option,recipes,$(RECIPES)) $(call option,tables,$(TABLES)) \
	$(call option,taus,$(TAUS)) $(call option,seeds,$(SEEDS)) $(call option,backbones,$(BACKBONES)) \
	$(call option,gammas,$(GAMMAS)) \
	$(call option,runtime-recipes,$(RUNTIME_RECIPES)) $(call option,runtime-seeds,$(RUNTIME_SEEDS)) \
	$(call option,hydra,$(HYDRA)) $(if $(DRY_RUN),--dry-run)

.PHONY: run setup test lint reproduce-tables runtime-table tables pack studies figures benchmark \
	benchmark-analyst benchmark-reading consistency events recovery coverage choices diagnostics compare compare-lmtp \
	patient-plot

run: $(READY)
	$(PY) run.py dataset=synthetic backbone=dm learner=orthogen tau=3

setup: $(READY)

$(READY): requirements.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PY) -m pip install --quiet -r requirements.txt
	$(PY) -m pip install --quiet --no-deps -e .
	touch $@

# glibc then keeps freed arrays for reuse, which saves the tests many page faults.
test: export MALLOC_MMAP_THRESHOLD_ = 1000000000
test: export MALLOC_TRIM_THRESHOLD_ = 1000000000
test: $(READY)
	$(PY) -m pytest -n 2 --dist loadfile

lint: $(READY)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

reproduce-tables: $(READY)
	$(PY) scripts/tables.py reproduce $(GRID)

runtime-table: $(READY)
	$(PY) scripts/tables.py runtime $(GRID)

tables: $(READY)
	$(PY) scripts/tables.py tables --results $(RESULTS)

pack: $(READY)
	$(PY) scripts/tables.py pack --results $(RESULTS)

studies: $(READY)
	for name in corruption corruption_unnamed bias patients confounding ablation ablation_dm ratio_cap single_rows; \
		do $(PY) run.py experiment=$$name || exit 1; done
	$(PY) scripts/figures.py

figures: $(READY)
	$(PY) scripts/figures.py

patient-plot: $(READY)
	$(PY) scripts/patient_plot.py

benchmark: $(READY)
	$(PY) scripts/benchmark.py training

benchmark-analyst: $(READY)
	$(PY) scripts/benchmark.py analyst
	$(PY) scripts/benchmark.py uneven

benchmark-reading: $(READY)
	$(PY) scripts/reading.py start
	$(PY) scripts/reading.py large

consistency: $(READY)
	$(PY) scripts/consistency.py

events: $(READY)
	$(PY) scripts/events.py

recovery: $(READY)
	$(PY) scripts/recovery.py

coverage: $(READY)
	$(PY) scripts/interval_coverage.py
	$(PY) scripts/trial_coverage.py

choices: $(READY)
	$(PY) scripts/choices.py

diagnostics: $(READY)
	$(PY) scripts/diagnostics.py synthetic
	$(PY) scripts/diagnostics.py icu

.venv-pygformula/.ready:
	$(PYTHON) -m venv .venv-pygformula
	.venv-pygformula/bin/python -m pip install --quiet pygformula==1.1.6
	touch $@

compare: $(READY) .venv-pygformula/.ready
	$(PY) scripts/compare_pygformula.py .venv-pygformula/bin/python

# R with lmtp and earth, which conda-forge has as r-lmtp and r-earth.
RSCRIPT ?= Rscript

compare-lmtp: $(READY)
	$(PY) scripts/compare_lmtp.py --rscript $(RSCRIPT)
