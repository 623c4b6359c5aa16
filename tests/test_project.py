"""The layers, the public names, and the built wheel."""

import ast
import graphlib
import re
import zipfile

import pytest

import cbm_jax
from tests.support import ROOT, build_wheel, finish, start

LAYERS = [
    "cli",
    "api",
    "foreign",
    "concluding",
    "study",
    "marking",
    "autolabel",
    "reporting",
    "training",
    "auditing",
    "verdict",
    "runs",
    "repair",
    "models",
    "core",
    "encoders",
    "attribution",
    "metrics",
    "ops",
    "config",
    "statistics",
    "interruption",
]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_each_layer_imports_only_from_below():
    files = list(ROOT.glob("cbm_jax/*/**/*.py"))
    assert len(files) > 50
    for path in files:
        below = {*LAYERS[LAYERS.index(path.relative_to(ROOT).parts[1]) :], "_version", "registry"}
        used = {name.split(".")[1] for name in imported(path) if name.startswith("cbm_jax.")}
        assert used <= below, path


def test_no_module_imports_itself_through_others():
    files = [*ROOT.glob("cbm_jax/*/**/*.py"), *ROOT.glob("data_pipelines/**/*.py")]
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in files}
    graph = {
        module: {
            found
            for name in imported(path)
            for found in (name, name.rpartition(".")[0])
            if found in modules
        }
        for module, path in modules.items()
    }
    assert "cbm_jax.core.training" in graph["cbm_jax.runs.trained"]
    graphlib.TopologicalSorter(graph).prepare()  # It raises, and names the circle.


@pytest.mark.parametrize(
    ("pattern", "banned"),
    [
        ("data_pipelines/**/*.py", {"cbm_jax", "jax", "flax"}),
        ("cbm_jax/config/*.py", {"jax", "flax", "optax"}),
        ("cbm_jax/**/*.py", {"torch", "tensorflow", "pickle", "experiments"}),
        ("cbm_jax/attribution/*.py", {"flax"}),
    ],
)
def test_forbidden_imports(pattern, banned):
    # That file is imported only to read a PyTorch checkpoint, and keeps its pickle from running.
    for path in set(ROOT.glob(pattern)) - {ROOT / "cbm_jax/encoders/unpickling.py"}:
        assert not banned & {name.split(".")[0] for name in imported(path)}, path


def test_public_names_resolve_and_are_documented():
    page = (ROOT / "docs/api.md").read_text()
    packages = ("core", "attribution", "metrics", "ops", "repair", "verdict")
    for module in (cbm_jax, *(getattr(cbm_jax, name) for name in packages)):
        for name in module.__all__:
            assert getattr(module, name)
            assert re.search(rf"`(cbm_jax\.)?{name}\b", page), name
    with pytest.raises(AttributeError):
        cbm_jax.nothing  # noqa: B018


def test_help_and_mistakes_load_no_heavy_library():
    script = (
        "import sys; from cbm_jax.cli.main import main;"
        "assert (main(['run', '--help']), main(['run', '--sedes=1'])) == (0, 2);"
        "assert not {'jax', 'matplotlib', 'scipy'} & set(sys.modules)"
    )
    finish(start("-c", script))


def test_the_verdict_needs_neither_jax_nor_the_report():
    script = (
        "import sys, cbm_jax.verdict; from cbm_jax.registry import RULES; list(RULES.values());"
        "assert not {'jax', 'jinja2', 'cbm_jax.reporting'} & set(sys.modules)"
    )
    finish(start("-c", script))


def test_importing_changes_no_global_setting():
    script = (
        "import jax, matplotlib; before = dict(jax.config.values), "
        "dict(matplotlib.rcParams.copy());"
        "import cbm_jax; [getattr(cbm_jax, name) for name in cbm_jax.__all__];"
        "assert all(jax.config.values[k] == v for k, v in before[0].items());"
        "assert dict(matplotlib.rcParams.copy()) == before[1];"
        "assert not jax._src.xla_bridge.backends_are_initialized()"
    )
    finish(start("-c", script))


def test_the_wheel_runs_the_guide_to_frames_outside_the_checkout(tmp_path):
    pytest.importorskip("hatchling")
    with zipfile.ZipFile(build_wheel(tmp_path)) as wheel:
        assert {name.split("/")[0] for name in wheel.namelist() if "dist-info" not in name} == {
            "cbm_jax",
            "data_pipelines",
        }
        wheel.extractall(tmp_path / "site")
    pages = [(ROOT / f"docs/{name}.md").read_text() for name in ("your-data", "any-table")]
    first, second = (re.findall(r"```python\n(.*?)```", page, re.DOTALL) for page in pages)
    code = "".join([first[0], *second]).replace("**price", "**price, epochs=4, measures='accuracy'")
    script = (
        "import sys; sys.path.insert(0, 'site'); import cbm_jax, data_pipelines\n"
        f"assert not any({str(ROOT)!r} in m.__file__ for m in (cbm_jax, data_pipelines))\n"
        f"{code.replace('**labels', '**labels, epochs=1')}"
        "from cbm_jax.cli.main import main; sys.exit(main(['report', '--out=runs/price']))"
    )
    output, _ = finish(start("-c", script, cwd=tmp_path))
    assert float(re.search(r"\[\[(.*)\]\]", output)[1]) == pytest.approx(70, abs=3)
    assert output.endswith("Report: runs/price/report.html\n")
    assert (tmp_path / "runs/price/report.html").stat().st_size > 10_000
