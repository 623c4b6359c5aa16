import shutil

import pytest

import cbm_jax
from tests.conftest import once
from tests.rooms import use_tiny_backbone, write_rooms

MEASURES = "accuracy,shortcuts,saliency,evidence,removal"


@pytest.fixture
def rooms(monkeypatch):
    folder = once("rooms", write_rooms)
    once("rooms_backbone", lambda _: use_tiny_backbone(monkeypatch, folder))
    use_tiny_backbone(monkeypatch, folder)
    return folder


@pytest.fixture
def run(rooms, tmp_path):
    """A copy of a run with the defaults, but for one seed and one mode."""
    small = {"seeds": 0, "modes": "independent", "measures": MEASURES}
    made = once("room_run", lambda out: cbm_jax.run(rooms / "labels.csv", out=out, **small))
    return shutil.copytree(made, tmp_path / "run")
