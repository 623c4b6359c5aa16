"""What only an accelerator would show, checked with stand-ins for its memory and its errors."""

import jax
import numpy as np
import pytest

import cbm_jax
from cbm_jax import InputError, core
from cbm_jax.config.groups import ClusterSettings
from cbm_jax.config.plan import Architecture
from cbm_jax.models import batching
from cbm_jax.runs import hosts
from data_pipelines import batches
from tests.support import SGD, assert_close, lamps, weights

FULL = jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate")


def test_the_batch_of_maps_follows_the_encoder_and_the_device(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")

    def size(name, gigabytes):
        monkeypatch.setattr(batching, "own_device_memory", lambda: gigabytes << 30)
        plan = Architecture(name, "pooled", 0, 4, 2, (224, 224), (0,) * 3, (1,) * 3)
        return batching.map_batch_size(core.CBM(core.encoder(name, 4), core.Sigmoid()), plan)

    assert 1 <= size("vgg16_bn", 11) < size("resnet18", 11) < size("resnet18", 40)
    assert size("vgg16_bn", 11) <= 12


def test_a_batch_that_does_not_fit_is_halved():
    def program(batches, x):
        if x.shape[1] > 3:
            raise FULL
        return 2 * x[None]

    np.testing.assert_array_equal(batching.in_calls(program, 16, np.arange(20))[0], range(0, 40, 2))


def test_out_of_memory_is_cured_by_the_flag_that_it_names(tmp_path):
    settings, seen = SGD | {"modes": "joint", "seeds": "0-2", "checkpoint_seconds": 0}, []

    def run_out(epoch):
        if epoch.number == 2:
            raise FULL

    with pytest.raises(InputError, match=r"ran out of memory.*--members_per_chunk"):
        cbm_jax.train(lamps(), out=tmp_path / "a", callbacks=run_out, **settings)
    cbm_jax.train(
        lamps(), out=tmp_path / "a", members_per_chunk=1, callbacks=seen.append, **settings
    )
    assert [(epoch.member, epoch.number) for epoch in seen] == [(0, 2), (1, 2), (2, 2)]
    chunks = sorted(path.name for path in (tmp_path / "a/checkpoints/0").glob("*/members_*"))
    assert chunks == ["members_0-0", "members_1-1", "members_2-2"]
    cbm_jax.train(lamps(), out=tmp_path / "b", **settings)
    assert_close(weights(tmp_path / "a", seed=1), weights(tmp_path / "b", seed=1), 1e-4)


def test_a_cluster_listens_where_the_others_are_told(monkeypatch):
    slurm = {"JOB_ID": 4097, "STEP_NODELIST": "127.0.0.1", "NTASKS": 1, "PROCID": 0, "LOCALID": 0}
    for name, value in slurm.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    given = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **named: given.update(named))
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    hosts._join(ClusterSettings(cluster="slurm"))
    assert given["coordinator_bind_address"].startswith("127.0.0.1:")


def test_a_compilation_cache_in_a_bucket_gives_xla_no_folder(monkeypatch):
    changed = {}
    monkeypatch.setattr(jax.config, "update", changed.__setitem__)
    monkeypatch.setattr(hosts, "resolve", str)
    monkeypatch.setattr(hosts, "in_bucket", lambda path: path.startswith("gs:"))
    with hosts.compiling_into("gs://bucket/xla"):
        assert changed["jax_persistent_cache_enable_xla_caches"] == "none"


def test_many_seeds_shuffle_once_an_epoch(monkeypatch):
    shuffled, usual = [], batches._epoch_order
    monkeypatch.setattr(batches, "_epoch_order", lambda *own: shuffled.append(own) or usual(*own))
    members = [batches.Batches(seed, 40, 4) for seed in range(70)]
    for step in range(10):
        for member in members:
            member.rows(step, 1)
    assert len(shuffled) == 70
