"""A model's scores do not depend on the company in which it is audited."""

import dataclasses

import jax
import numpy as np
import pytest

import cbm_jax
from cbm_jax.auditing import job as auditing
from cbm_jax.auditing.audit import audit_cohort
from cbm_jax.auditing.subject import Brief
from cbm_jax.auditing.subjects import encode_splits, of_model
from cbm_jax.config.groups import AuditSettings, MeasureSettings
from cbm_jax.ops.stacking import Stack
from cbm_jax.runs.folder import RunFolder
from cbm_jax.runs.trained import TrainedRun
from tests.support import lamps


def test_a_cohort_scores_as_its_members_do_through_their_plain_functions(lamp_run):
    cohort = cohort_of(lamp_run, AuditSettings(), "saliency,evidence,removal,nis,interventions")
    for subject, together in zip(cohort, audit_cohort(cohort), strict=True):
        [alone] = audit_cohort([dataclasses.replace(subject, model=None)])
        for metric in ("relevance_share_positive", "nis"):
            assert np.isfinite(alone.value(metric))
        assert len(alone.details) > 3 and alone.metrics.keys() <= together.metrics.keys()
        for key, score in alone.metrics.items():
            assert together.metrics[key].value == pytest.approx(score.value, abs=1e-4, nan_ok=True)
        for kind, detail in alone.details.items():
            for name, values in detail.to_arrays().items():
                if values.dtype.kind == "f":
                    found = together.details[kind].to_arrays()[name]
                    np.testing.assert_allclose(found, values, atol=1e-3, err_msg=name)


def cohort_of(lamp_run, audit, measures):
    data, measure = lamps(320), MeasureSettings(measures=measures)
    kind = {"mode": "sequential", "bottleneck": "logit"}
    models = [cbm_jax.load_model(lamp_run, **kind, seed=seed) for seed in (0, 1)]
    # One model misses half of concept 0, so the two count different maps.
    test = data.splits["test"]
    logits = models[1].concept_logits(models[1].preprocess(test.images))[test.concepts[:, 0] == 1]
    layer = models[1].variables["params"]["encoder"]["fc"]
    layer["bias"] = layer["bias"].at[0].add(-np.percentile(logits[:, 0], 49))
    both = enumerate(zip(models, encode_splits(models, data), strict=True))
    cohort = [of_model(model, data, Brief(measure, audit, seed), x) for seed, (model, x) in both]
    assert (cohort[0].found != cohort[1].found).any()
    return cohort


def test_a_noisy_method_draws_the_same_noise_in_any_company(lamp_run):
    def noise(fn):
        return lambda x, target, key: jax.random.normal(key, x.shape)

    audit = AuditSettings(method=cbm_jax.attribution.Method("noise", "Noise", noise))
    together = audit_cohort(cohort_of(lamp_run, audit, "saliency"))[1]
    [alone] = audit_cohort(cohort_of(lamp_run, audit, "saliency")[1:])
    share = alone.value("relevance_share_positive", "noise")
    assert together.value("relevance_share_positive", "noise") == pytest.approx(share, abs=2e-6)


def test_one_members_bad_maps_cost_the_others_nothing(lamp_run):
    cohort = cohort_of(lamp_run, AuditSettings(), "saliency,evidence")
    layer = cohort[0].model.variables["params"]["encoder"]["conv1"]
    layer["kernel"] = layer["kernel"] * np.nan
    bad, good = audit_cohort(cohort)
    assert {"Shared evidence", "Relevance share and pointing (thesis)"} <= bad.skipped.keys()
    assert not good.skipped and good.value("relevance_share_positive") > 0.5


def test_a_correction_that_gives_no_logits_is_refused(lamp_run):
    cohort = cohort_of(lamp_run, AuditSettings(policies="random"), "interventions")
    cohort[1].model.levels[:] = np.nan
    with pytest.raises(cbm_jax.InputError, match="not finite once concepts are corrected"):
        audit_cohort(cohort)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize("count", [1, 3])
def test_a_stack_maps_alike_in_turn_and_at_once(monkeypatch, backend, count):
    members = [{"w": np.full((2, 2), i + 1.0, "f"), "none": None} for i in range(count)]
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    found = jax.jit(lambda stack: stack.map(lambda m: m["w"] @ m["w"]))(Stack.of(members))
    np.testing.assert_array_equal(found, [m["w"] @ m["w"] for m in members])


@pytest.mark.parametrize(("devices", "sizes"), [(1, [6, 5, 5]), (8, [2] * 8), (64, [1] * 16)])
def test_cohorts_are_bounded_and_leave_no_device_idle(lamp_run, devices, sizes):
    task = auditing._tasks(TrainedRun(RunFolder(lamp_run)), MeasureSettings(), AuditSettings())[0]
    tasks = [task._replace(file=str(i)) for i in range(16)]
    teams = auditing._teams(tasks, devices)
    assert [len(cohort) for [cohort] in teams] == sizes
    assert [own.file for [cohort] in teams for own in cohort] == [own.file for own in tasks]
