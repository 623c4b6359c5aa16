"""The notebooks, from top to bottom against the built wheel, at a small size.

`make test-colab` runs them among Colab's package versions, where their own line installs the wheel
and what it needs. The one that needs PyTorch runs under `make parity`.
"""

import os
import re
from importlib import metadata

import nbformat
import pytest
from nbclient import NotebookClient

from tests.rooms import write_rooms
from tests.support import ROOT, build_wheel

SMALL = {
    "DATA, REGIONS, SEEDS": "'rooms/labels.csv', 'rooms/boxes.csv', 1",
    "SAMPLES, EPOCHS, SEEDS": "300, 2, 1",
    "EPOCHS, SEEDS": "1, 1",
    "SAMPLES, EPOCHS": "400, 3",
}
EXPECTED = {
    "verdict_and_repair": "Before and after:",
    "first_sweep": "Corrected: ",
    "your_own_data": "class-level",
    "audit_pytorch": "OIS 0.",
}
LOADED_BY_COLAB = "import chardet, matplotlib.pyplot, numpy, PIL.Image"


def versions():
    return {found.name: found.version for found in metadata.distributions()}


def test_every_notebook_is_listed():
    assert {file.stem for file in ROOT.glob("colab/*.ipynb")} == set(EXPECTED)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_notebook_runs(name, tmp_path):
    notebook = nbformat.read(ROOT / f"colab/{name}.ipynb", 4)
    changes = SMALL | {"SOURCE": repr(build_wheel(tmp_path).as_uri())}
    changed = 0
    write_rooms(tmp_path / "rooms")
    for cell in notebook.cells:
        pattern = rf"(?m)^({'|'.join(changes)}) = .*"
        cell.source, count = re.subn(pattern, lambda m: f"{m[1]} = {changes[m[1]]}", cell.source)
        changed += count
    assert changed == 2
    notebook.cells.insert(0, nbformat.v4.new_code_cell(LOADED_BY_COLAB))
    notebook.cells.append(nbformat.v4.new_code_cell("print(cbm_jax.__file__)"))

    variables = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "0", "PYTHONPATH": str(tmp_path / "site")}
    if name == "audit_pytorch":  # That environment has the checkout installed, and must keep it.
        (tmp_path / "site").mkdir()
        variables |= {"PIP_TARGET": variables["PYTHONPATH"], "PIP_NO_DEPS": "1"}
    before = versions()
    NotebookClient(notebook, timeout=600).execute(cwd=tmp_path, env=os.environ | variables)
    assert {name for name, _ in before.items() - versions().items()} <= {"chardet"}

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert not outputs[-1].text.startswith(str(ROOT / "cbm_jax"))
    assert any(EXPECTED[name] in output.get("text", "") for output in outputs)
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 2
