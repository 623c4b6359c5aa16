"""The manual says what the product does. Guides with longer examples are run beside their topic."""

import re
import shlex
from pathlib import Path

import pytest

import cbm_jax
from cbm_jax.cli import flags, manual
from cbm_jax.cli.commands import COMMANDS
from tests.support import ROOT, lamps

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("path", manual.PAGES)
def test_a_generated_page_is_current(path):
    assert (ROOT / path).read_text(encoding="utf-8") == manual.PAGES[path](), "Run: make docs"


def test_every_command_that_is_shown_parses(monkeypatch):
    monkeypatch.chdir(ROOT)
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES).replace("\\\n", "")
    lines = re.findall(r"(?m)^ *cbm-jax (.*?)(?: &)?$", text)
    assert len(lines) > 30
    for words in (shlex.split(line, comments=True) for line in lines):
        count = 2 if words[0] == "study" else 1
        command = COMMANDS[" ".join(words[:count])]
        flags.parse(command.groups, words[count:], command.trailing)


def test_every_flag_that_is_named_exists():
    known = set(re.findall(r"`(--\w+)", manual.flags_page())) | {"--help"}
    for page in PAGES:
        assert set(re.findall(r"`(--\w+)", page.read_text(encoding="utf-8"))) <= known, page


def test_the_example_of_a_callback_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train, small = cbm_jax.train, {"modes": "joint", "seeds": 0, "epochs": 2}
    monkeypatch.setattr(cbm_jax, "train", lambda _, **given: train(lamps(), **small, **given))
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/papers.md").read_text(), re.DOTALL)
    exec(code, names := {})
    assert [epoch.number for epoch in names["losses"]] == [1, 2]


def follow(page, command):
    """Runs a guide's blocks in order. Returns what `cat` showed, and the names that Python set."""
    shown, names = "", {"cbm_jax": cbm_jax}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(code, names)
        for program, *words in map(shlex.split, code.splitlines()) if language == "sh" else ():
            if program == "cat":
                shown += Path(*words).read_text()
            else:
                command(*words)
    return shown, names


def test_the_guide_to_repair_runs(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    small = "--num_samples=100 --epochs=1 --predictor_epochs=1 --measures=accuracy --seeds=0"
    small = [*small.split(), "--modes=independent", "--image_size=16"]
    page = (ROOT / "docs/repair.md").read_text()
    _, names = follow(page, lambda *words: command(*words, *small))
    assert len(names["model"].concept_names) == 11
