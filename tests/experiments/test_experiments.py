"""The flag files, and the scripts that turn run folders into tables and figures."""

import dataclasses
import functools
import re
from collections import Counter

import numpy as np
import pytest
from scipy import stats

import cbm_jax
from cbm_jax.reporting.summary import Spread
from cbm_jax.training.job import Job
from experiments import claims, dials, signs
from experiments.redraw.__main__ import redraw
from tests import miniatures
from tests.support import ROOT, read_csv

THESIS = sorted(ROOT.glob("experiments/thesis/*.flags"))
# One file for each backbone is planned with that backbone, which takes seconds to trace.
BACKBONES = {
    "cub_joint": "vgg16_bn",
    "poker_cards_standard": "vgg11_bn",
    "chexpert_encoder": "densenet121",
}


@pytest.fixture
def dry_run(command, tmp_path, monkeypatch):
    """Returns the plan of a flag file, on a miniature of its data."""
    plans, describe = [], Job.describe
    monkeypatch.setattr(Job, "describe", lambda t, _: plans.append(t) or describe(t, False))
    monkeypatch.chdir(tmp_path)

    def run(file, *more):
        if real := re.search(r"--data=(\w+):(\S+)", file.read_text()):
            getattr(miniatures, real[1])(tmp_path / real[2])
        small = ("--num_samples=120", "--image_size=32")
        assert "Plan: " in command("run", f"--flagfile={file}", "--dry_run", *small, *more)
        assert not (tmp_path / "runs").exists()
        return plans[-1].pipelines[0]

    return run


def test_each_row_of_the_training_tables_has_a_file():
    tables = Counter(re.match(r"# Table (\S+)", file.read_text())[1] for file in THESIS)
    assert tables == {"3.3": 4, "3.5": 12, "3.7": 3, "5.3": 2, "5.5": 2}


@pytest.mark.parametrize("file", THESIS, ids=lambda file: file.stem)
def test_a_thesis_file_plans_the_row_that_it_states(file, dry_run):
    trainer = dry_run(file, *["--encoder=compact"] * (file.stem not in BACKBONES))
    assert trainer.experiment.architecture.encoder == BACKBONES.get(file.stem, "compact")
    stage, row = re.search(r"# Stage (\w+): (.*)", file.read_text()).groups()
    stated = dict(pair.split("=") for pair in row.split())
    stated["batch_size"] = str(min(int(stated["batch_size"]), len(trainer.data.splits["train"])))
    found = trainer.experiment.stage(stage)
    planned = dataclasses.asdict(found.recipe) | dataclasses.asdict(found.members[0])
    assert {name: str(planned[name]) for name in stated} == stated


@pytest.mark.parametrize("file", sorted(ROOT.glob("experiments/cards/*")), ids=lambda f: f.stem)
def test_a_card_experiment_plans(file, dry_run):
    [modes] = re.findall(r"--modes=(.*)", file.read_text())
    planned = {variant.mode for variant in dry_run(file).experiment.variants}
    assert planned == set(modes.split(","))


def test_redrawn_tables_hold_the_mean_of_the_results(lamp_run, tmp_path):
    text = redraw([lamp_run], tmp_path)
    wanted = {"mode": "sequential", "bottleneck": "logit", "metric": "ois", "variant": ""}
    seeds = [
        float(row["value"])
        for row in read_csv(lamp_run / "results.csv")
        if wanted.items() <= row.items()
    ]
    [row] = (r for r in read_csv(tmp_path / "lamp_run.csv") if r["model"] == "sequential, logit")
    expected = np.mean(seeds), np.std(seeds, ddof=1)
    np.testing.assert_allclose([float(row["ois"]), float(row["ois_sd"])], expected, atol=1e-4)
    assert "| sequential, logit | {:.3f} ± {:.3f} |".format(*expected) in text
    assert len(list(tmp_path.glob("*.png"))) == 9  # Four concepts are too few for SSIM.


def test_positive_weights_turn_the_signs_of_logits_over():
    logits = np.array([[2.0, -3.0, -3.0]], "f")
    explain = functools.partial(
        cbm_jax.attribution.task_relevance, lambda x: x @ np.ones((3, 1)) + 8
    )
    found = [explain(rule)(logits, 0).relevance[0] for rule in signs.RULES]
    np.testing.assert_allclose(found, [[2, -3, -3], [0.8, 0, 0], [-2, 3, 3]], rtol=1e-6)


def test_dials_are_read_from_the_run(tmp_path):
    small = {"num_samples": 150, "image_size": 16, "epochs": 1, "predictor_epochs": 1}
    out = cbm_jax.train(
        "poker_cards",
        out=tmp_path / "run",
        modes="independent",
        seeds=0,
        cooccurrence="0,1",
        **small,
    )
    rows = cbm_jax.audit(out, measures="saliency,removal,ois,nis,information")
    dials.main(tmp_path, out)
    varied, fixed = read_csv(tmp_path / "dials.csv")
    assert (varied["cooccurrence"], fixed["cooccurrence"]) == ("0.0", "1.0")
    assert varied["task_accuracy"] == varied["task_accuracy.on_plain_poker"]
    ois = [row["value"] for row in rows if row["metric"] == "ois"]
    np.testing.assert_allclose([float(varied["ois"]), float(fixed["ois"])], ois, atol=1e-4)
    assert (tmp_path / "cooccurrence.png").exists()


@pytest.mark.parametrize("seed", range(20))
def test_a_claim_holds_when_a_paired_t_test_says_so(seed):
    first, second = np.random.default_rng(seed).normal([[1.2], [0]], 0.7, (2, 5))
    gap, found = claims.minus(Spread(first), Spread(second)), stats.ttest_rel(first, second)
    assert claims.Check("", gap, "above", 0).interval == pytest.approx(found.confidence_interval())
    assert claims.Check("", gap, "above", 0).holds == (found.pvalue < 0.05 and found.statistic > 0)
    assert not claims.Check("", gap, "below", 0).holds
    assert not claims.Check("", Spread(first[:1]), "above", -9).holds


def test_the_manual_gives_each_claim_its_recorded_outcome():
    page = (ROOT / "docs/reproduction.md").read_text()
    shown = re.findall(r"(?m)^\| ([^|]*) \| (Held|Not held) \|", page)
    recorded = read_csv(ROOT / "experiments/results/claims.csv")
    assert set(shown) == {(row["claim"], row["outcome"]) for row in recorded}
