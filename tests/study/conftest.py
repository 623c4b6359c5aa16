import re
import shutil

import pytest

import cbm_jax
from cbm_jax.workflows.studying import open_study
from tests.conftest import HOSTILE, once
from tests.support import start

INTERFACES = ("suggestion", "three_concepts", "concepts", "maps")
GROUPS = ", ".join(
    f'{{ name = "{name}", model = "m", interface = "{name}" }}' for name in INTERFACES
)


def prepared(folder, text):
    folder.mkdir(exist_ok=True)
    (folder / "study.toml").write_text(f'title = "<i>Study</i>"\ngroups = [{GROUPS}]\n{text}')
    open_study(folder / "study.toml")


@pytest.fixture
def labelling(lamp_run, tmp_path):
    """The file of a fresh study that has a group for each interface."""
    text = f"""
        design = "labelling"
        samples = [3, 5]
        method = "thesis"
        models.m = {{ run = "{lamp_run}", mode = "sequential", bottleneck = "logit", seed = 0 }}
        class_names.two = "Both <b>lamps</b>"
        concept_descriptions."{HOSTILE[0]}" = "The <u>first</u> lamp."
    """
    return (
        shutil.copytree(once("labelling", lambda folder: prepared(folder, text)), tmp_path / "s")
        / "study.toml"
    )


@pytest.fixture
def blackjack(tmp_path):
    def make(folder):
        settings = {"num_samples": 300, "image_size": 16, "epochs": 2, "predictor_epochs": 30}
        cbm_jax.train("blackjack", out=folder / "run", modes="independent", seeds=0, **settings)
        prepared(
            folder,
            'design = "blackjack"\ngames = 3\nprepared_games = 4\n'
            'method = "gradient"\nquestionnaires = ["sus", "scs"]\nmodels.m.run = "run"',
        )

    return shutil.copytree(once("blackjack", make), tmp_path / "s") / "study.toml"


@pytest.fixture
def serve():
    """Starts the real server on a free loopback port. Returns its process and its address."""
    processes = []

    def begin(file, port=0):
        processes.append(
            process := start("-m", "cbm_jax", "study", "serve", file, f"--port={port}")
        )
        return process, re.search(r"http://127\.0\.0\.1:\d+/", process.stderr.readline())[0]

    yield begin
    for process in processes:
        process.kill()
        process.communicate()
