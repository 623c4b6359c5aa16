"""The notebooks, from top to bottom against the built wheel, at a small size."""

import os
import re

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import ROOT, build_wheel

SMALL = {
    "SAMPLES, EPOCHS, SEEDS": "300, 2, 1",
    "EPOCHS, SEEDS": "1, 1",
    "SAMPLES, EPOCHS": "400, 3",
}
EXPECTED = {"first_sweep": "Corrected: ", "your_own_data": "class-level", "audit_pytorch": "OIS 0."}


@pytest.mark.parametrize("file", sorted(ROOT.glob("colab/*.ipynb")), ids=lambda file: file.stem)
def test_a_notebook_runs(file, tmp_path):
    notebook, site = nbformat.read(file, 4), tmp_path / "site"
    changes = SMALL | {"SOURCE": repr(build_wheel(tmp_path).as_uri())}
    changed = 0
    for cell in notebook.cells:
        pattern = rf"(?m)^({'|'.join(changes)}) = .*"
        cell.source, count = re.subn(pattern, lambda m: f"{m[1]} = {changes[m[1]]}", cell.source)
        changed += count
    assert changed == 2
    notebook.cells.append(nbformat.v4.new_code_cell("print(cbm_jax.__file__)"))

    # The notebook's own line installs the wheel, into a folder that comes first on the path.
    site.mkdir()
    apart = {"PIP_TARGET": str(site), "PIP_NO_DEPS": "1", "PYTHONPATH": str(site)}
    apart["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "0"
    NotebookClient(notebook, timeout=600).execute(cwd=tmp_path, env=os.environ | apart)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert outputs[-1].text.startswith(str(site))
    assert any(EXPECTED[file.stem] in output.get("text", "") for output in outputs)
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 2
