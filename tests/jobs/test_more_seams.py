"""A rule, a concept type, a task type and a repair can each be added from outside the package."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import cbm_jax
from cbm_jax import core
from tests.support import ROOT, lamps, read_csv


class Probit(core.YesNo):
    def link(self, logits):
        return jax.scipy.special.ndtr(logits)

    def inverse(self, probabilities):
        return jax.scipy.special.ndtri(probabilities)

    def loss(self, logits, truth):
        return -jax.scipy.special.log_ndtr((2 * truth - 1) * logits)

    def metrics(self, probabilities, truth):
        return {"brier": float(np.mean((probabilities - truth) ** 2))}


class Grades(core.TaskType):
    def loss(self, logits, labels):
        return (self.link(logits) * (jnp.arange(3)[None] - labels[:, None]) ** 2).sum(1)

    def metrics(self, probabilities, labels, weights, positive):
        off = weights @ abs(probabilities.argmax(1) - labels) / weights.sum(1)
        return super().metrics(probabilities, labels, weights, positive) | {"grades_off": off}


@dataclasses.dataclass(frozen=True)
class OnlyLit(cbm_jax.repair.Repair):
    """Trains only on images in which the last lamp is lit."""

    name: str = "only_lit"

    def sampler(self, marked):
        rows = np.flatnonzero(marked.concepts[:, 3])
        return lambda rng, usual: (rng.choice(rows, len(usual)), None)


def test_types_and_a_repair_reach_the_model_and_the_results(tmp_path):
    parts = {"concept_types": {"a": Probit()}, "task": Grades()}
    small = {"modes": "joint", "seeds": 0, "epochs": 12, "measures": "accuracy"}
    cbm_jax.run(lamps(), out=tmp_path, repair=OnlyLit(), **parts, **small)
    model, test = cbm_jax.load_model(tmp_path, **parts), lamps().splits["test"]
    found, logits = model.predict(test.images), model.concept_logits(model.preprocess(test.images))
    np.testing.assert_allclose(found.concepts[:, 0], special.ndtr(logits[:, 0]), atol=1e-4)
    np.testing.assert_allclose(found.concepts[:, 1], special.expit(logits[:, 1]), atol=1e-4)
    assert found.concepts[:, 3].min() > 0.5
    rows = [row for row in read_csv(tmp_path / "results.csv") if row["split"] == "test"]
    values = {row["metric"]: float(row["value"] or "nan") for row in rows}
    expected = abs(found.task.argmax(1) - test.labels).mean()
    assert values["grades_off"] == pytest.approx(expected, abs=1e-5)
    expected = np.mean((found.concepts - test.concepts)[:, 0] ** 2)
    assert values["brier"] == pytest.approx(expected, abs=1e-4)


def test_the_rule_of_the_contributors_guide_decides(tmp_path):
    page = (ROOT / "docs/contributing.md").read_text()
    [code] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(code, names := {})
    true = np.random.default_rng(0).integers(2, size=(400, 2))
    said = np.where(np.arange(400)[:, None] % [400, 4] == 1, 1 - true, true)
    arrays = {"predicted_concepts": said, "true_concepts": true, "labels": true[:, 0]}
    cbm_jax.score(arrays, out=tmp_path, measures="accuracy")
    assert "Often wrong" in cbm_jax.report(tmp_path, rules=[names["LOW_F1"]]).read_text()
    reasons = [row["verdict"] for row in read_csv(tmp_path / "verdicts.csv")]
    assert reasons == ["low_f1", "not_judged"]
