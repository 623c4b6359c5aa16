# Each target sets up its own environment, from nothing but Python 3.11 or newer.
PYTHON ?= python3
# EXTRAS=cuda or EXTRAS=tpu installs JAX for that accelerator.
EXTRAS ?=
# tests/slow.txt lists the tests that only test-all runs.
WHICH ?= not slow
# The part of the tests that test-versions runs. Leave it empty to run them all.
PART ?= tests/test_versions.py tests/attribution/test_activations.py
NEWEST_PYTHON ?= >=3.13
comma := ,
with = .[$(1)$(if $(EXTRAS),$(comma)$(EXTRAS))]

# The large environments are installed without bytecode, which is quicker; Python keeps what it needs.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-all test-versions test-lowest test-newest test-colab lint docs site parity bench bench-device

run: .venv/.run$(EXTRAS)
	.venv/bin/cbm-jax run $(FLAGS)

test: .venv/.test$(EXTRAS)
	.venv/bin/pytest -n 2 --dist worksteal -m '$(WHICH)' $(FLAGS)

test-all:
	$(MAKE) test parity test-versions WHICH= PART=

lint: .venv/.test$(EXTRAS)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

docs: .venv/.run$(EXTRAS)
	.venv/bin/python -m cbm_jax.cli.manual

site: .venv/.test$(EXTRAS)
	rm -rf build/pages && mkdir -p build/pages
	cp -r README.md CHANGELOG.md LICENSE CITATION.cff colab docs experiments build/pages
	.venv/bin/mkdocs build --strict

# PyTorch and the libraries that we compare with live apart from the product.
parity: .venv-peers/.peers$(EXTRAS)
	.venv-peers/bin/pytest -n 2 --dist worksteal -m '$(WHICH)' tests/parity \
	  'tests/notebooks/test_notebooks.py::test_a_notebook_runs[audit_pytorch]' $(FLAGS)

test-versions: test-lowest test-newest test-colab

# These three environments are made afresh each time, so that they follow what has been published.
test-lowest: UV = --python '$(shell $(PYTHON) -c "import sys; print(sys.executable)")'
test-lowest: RESOLUTION = lowest-direct
test-newest: UV = --python '$(NEWEST_PYTHON)'
test-newest: RESOLUTION = highest
test-lowest test-newest: test-%: .venv/.test$(EXTRAS)
	.venv/bin/uv venv --quiet --clear $(UV) .venv-$*
	.venv/bin/uv pip install --quiet --python .venv-$* --resolution $(RESOLUTION) --editable .
	.venv/bin/uv pip install --quiet --python .venv-$* $(if $(PART),pytest pytest-xdist,--editable '.[test]')
	.venv-$*/bin/pytest $(if $(PART),,-n 2 --dist worksteal) -m '$(WHICH)' $(PART) $(FLAGS)

test-colab: .venv/.test$(EXTRAS)
	.venv/bin/uv venv --quiet --clear --python 3.13 .venv-colab
	.venv/bin/uv pip install --quiet --python .venv-colab -r tests/notebooks/colab.txt \
	  hatchling nbclient pip pytest
	.venv-colab/bin/pytest -m '$(WHICH)' -k 'not audit_pytorch' tests/notebooks $(FLAGS)

bench: .venv-peers/.peers$(EXTRAS)
	.venv-peers/bin/python -m experiments.benchmark.run $(FLAGS)

# With INTERPRETER=python3 it runs in an environment that is there already, and installs nothing.
bench-device: $(if $(INTERPRETER),,.venv/.run$(EXTRAS))
	$(or $(INTERPRETER),.venv/bin/python) -m experiments.benchmark.device $(FLAGS)

.venv/bin/pip .venv-peers/bin/pip:
	$(PYTHON) -m venv $(firstword $(subst /, ,$@))

.venv/.run$(EXTRAS): pyproject.toml | .venv/bin/pip
	.venv/bin/pip install --quiet --editable '.$(if $(EXTRAS),[$(EXTRAS)])'
	touch $@

.venv/.test$(EXTRAS): pyproject.toml | .venv/bin/pip
	.venv/bin/pip install --quiet --no-compile --editable '$(call with,test)'
	touch $@

.venv-peers/.peers$(EXTRAS): pyproject.toml | .venv-peers/bin/pip
	.venv-peers/bin/pip install --quiet --no-compile --editable '$(call with,peers)'
	@# We compare only with parts of these two that need none of their other requirements.
	.venv-peers/bin/pip install --quiet --no-compile --no-deps lxt==2.1 torch-explain==1.5.1
	touch $@
