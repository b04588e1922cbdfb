# Every target but gpu-test sets up what it needs in .venv. All that it takes is Python 3.11 or later.
PYTHON ?= python3
export VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)
BIN := $(abspath $(VENV))/bin
SETUP := setup

# These are the tasks of dev.py, which needs no make: python dev.py --help
TASKS := demo install test setup lint check-export notebooks pytest lab export tagger

.PHONY: $(TASKS) test-slow slow-tests check-site check-docs gpu-test docs papers papers-further tuning oasis kim-2024 crf-asn chen-2018 default-model

$(TASKS):
	$(PYTHON) dev.py $@

# The site takes minutes to render, on one core, so the other slow tests run meanwhile.
test-slow: setup  ## The site, and the tests that need other programs, a whole corpus or long fits
	$(MAKE) --no-print-directory --jobs 2 --keep-going check-site slow-tests

slow-tests: setup
	$(PYTHON) dev.py test-slow

check-site: check-docs
	$(BIN)/python -m pytest tests/project/test_site.py

gpu-test:  ## Train and predict on CUDA, with no network. It installs nothing. Rehearse with ARGS="--device cpu"
	$(PYTHON) dev.py gpu-test $(ARGS)

docs: $(SETUP)  ## Render the site into _docs, and README.md from nbs/index.ipynb
	@command -v quarto >/dev/null || { echo "The docs need Quarto: https://quarto.org/docs/get-started/"; exit 1; }
	$(BIN)/python scripts/reference.py
	rm -rf _proc
	@# Several workers would each read the whole site again for every page.
	$(BIN)/nbdev-docs --n-workers 1
	$(BIN)/nbdev-readme
	@# The site's links start in nbs/, and the README lies one folder up.
	$(BIN)/python -c "import pathlib, re; f = pathlib.Path('README.md'); \
		f.write_text(re.sub(r'\]\((?!nbs/|https?:|#)(\./)?', '](nbs/', f.read_text('utf-8')), 'utf-8')"

# Render a copy, so that nothing is rewritten under tests that are running.
check-docs: setup
	@copy=$$(mktemp -d) && trap 'rm -rf "$$copy"' EXIT && \
	cp -RP nbs dpmask_nb scripts pyproject.toml _quarto.yml README.md Makefile "$$copy" && \
	$(MAKE) --no-print-directory -C "$$copy" docs VENV=$(abspath $(VENV)) SETUP= && \
	rm -rf _docs && mv "$$copy/_docs" . && \
	{ diff -u README.md "$$copy/README.md" || { echo "README.md differs from nbs/index.ipynb. Run: make docs"; exit 1; }; }
	@echo "The site renders, and README.md agrees with its notebook."

# The published, reduced runs. A sweep skips what is finished and resumes what was killed. Delete a result to run it again.
RESULTS := nbs/experiments/results
sweep = $(foreach grid,$(1),$(BIN)/dpmask sweep grids/reduced/$(grid).yaml &&) true
execute = mkdir -p runs && $(BIN)/papermill --log-output --no-progress-bar nbs/experiments/$(1).ipynb runs/$(1).ipynb

papers: kim-2024 chen-2018  ## Every table and figure of both papers, reduced

tuning: install
	$(call sweep,tuning)

oasis: install
	$(call sweep,oasis-masking)

kim-2024: oasis $(RESULTS)/analyses.json
	$(call sweep,oasis-stopping oasis-models text-to-text)

crf-asn: install $(RESULTS)/swda_chain.json
	$(BIN)/dpmask sweep grids/reduced/chen-baselines.yaml --only crf-asn
	$(call sweep,chen-ablations)

chen-2018: crf-asn
	$(call sweep,chen-baselines chen-protocols)

default-model: install  ## The default model on each corpus, and its masks against their controls
	$(call sweep,default-masking default dialogue-weights)

papers-further: install  ## The papers' other corpora and protocols, which take days on a laptop
	$(call sweep,talkmoves-transcribed weights-task kim-draws)

$(RESULTS)/analyses.json: | install
	$(call sweep,analyses)
	$(call execute,mask_analyses) -p grid grids/reduced/analyses.yaml -p out $@

$(RESULTS)/swda_chain.json: | install
	$(call execute,run) -p corpus swda -p fraction 1 -p model crf-asn -p out runs/swda.json -p save runs/swda
	$(call execute,crf_asn_figures) -p model runs/swda -p out $@
