"""An audit keeps a score only while nothing that it depends on has changed."""

import dataclasses
import shutil

import numpy as np
import pytest

import cbm_jax
from tests.conftest import once
from tests.support import SGD, lamps, read_csv

SETTINGS = SGD | {"modes": "joint", "seeds": 0, "measures": "removal", "epochs": 4}


@pytest.fixture
def audited(tmp_path):
    source = once("audited", lambda out: cbm_jax.run(lamps(), out=out, **SETTINGS))
    return shutil.copytree(source, tmp_path / "run")


def with_test(**changes):
    data = lamps()
    test = data.splits["test"]
    changed = dataclasses.replace(test, **{name: f(test) for name, f in changes.items()})
    return cbm_jax.Dataset(data.description, {**data.splits, "test": changed})


def moved_masks(test):
    return dataclasses.replace(test.regions, bits=test.regions.bits[::-1].copy())


def test_a_corrected_mask_changes_the_scores(audited):
    def removal():
        return next(
            r["value"] for r in read_csv(audited / "results.csv") if r["metric"] == "removal_own"
        )

    before = removal()
    (audited / "figures/removal-7.png").write_text("of an earlier audit")
    cbm_jax.run(with_test(regions=moved_masks), out=audited, **SETTINGS)
    assert float(removal()) < float(before) - 0.2
    assert not (audited / "figures/removal-7.png").exists()


class Recomputed(Exception):
    pass


@pytest.mark.parametrize(
    ("data", "settings"),
    [
        (with_test(extras=lambda test: {"group": np.arange(len(test)) // 2}), {}),
        (
            with_test(
                objects=lambda test: dataclasses.replace(
                    test.regions, index=test.regions.index[:, :1]
                )
            ),
            {},
        ),
        (lamps(concept_names=list("wxyz")), {}),
        (lamps(), {"measures": "removal,nis"}),
        (lamps(), {"audit_samples": 9}),
        (lamps(), {"method": "lrp0"}),
        (lamps(), {"object_crop": 0.5}),
        (lamps(), {"shared_places": [["a", "b"]]}),
        (lamps(), {"measures": ["removal", len]}),
        (lamps(), "retrained"),
    ],
)
def test_each_input_in_turn_is_part_of_the_key(audited, monkeypatch, data, settings):
    def refuse(*_):
        raise Recomputed

    monkeypatch.setattr("cbm_jax.auditing.audit._taken", refuse)
    cbm_jax.audit(audited, measures="removal")
    if settings == "retrained":
        settings = {}
        shutil.rmtree(max(audited.glob("checkpoints/0/*/*/step_*")))
    with pytest.raises(Recomputed):
        cbm_jax.run(data, out=audited, **SETTINGS | settings)
