"""Several devices and several hosts give the results of one. Each case runs in fresh processes."""

import json
import re

import jax
import numpy as np
import pytest

from cbm_jax.config.groups import DataSettings, ExecutionSettings, TrainSettings
from cbm_jax.runs.folder import RunFolder
from cbm_jax.training import programs
from cbm_jax.training.feed import Feed, Samples
from cbm_jax.training.job import Job
from cbm_jax.training.setup import stacked
from tests.conftest import once
from tests.support import SGD, assert_close, finish, flags, lamps, read_csv, start, weights
from tests.training.hosts import cbm_jax, hosts

SEEDS = (0, 2, 3, 4, 8)  # See the note on `SGD`.
SETTINGS = SGD | {
    "modes": "sequential",
    "seeds": ",".join(map(str, SEEDS)),
    "image_size": 16,
    "predictor_epochs": 1,
    "predictor_learning_rate": 1e-4,
}


def command(table, out, name="train", **more):
    return "-m", "cbm_jax", name, *flags(data=table, out=out, **SETTINGS | more)


@pytest.fixture(scope="module")
def one_device(lamp_table):
    return once(
        "one_device",
        lambda out: finish(start(*command(lamp_table, out, "run", measures="accuracy"))),
    )


def assert_same_models(out, expected):
    for seed in SEEDS:
        assert_close(weights(out, seed=seed), weights(expected, seed=seed), 1e-4)


def assert_same_results(out, expected):
    for row, other in zip(
        read_csv(out / "results.csv"), read_csv(expected / "results.csv"), strict=True
    ):
        assert float(row.pop("value")) == pytest.approx(float(other.pop("value")), abs=0.01)
        assert row == other


@pytest.mark.parametrize("columns", [1, 2, 4])
def test_five_members_on_four_devices(one_device, lamp_table, tmp_path, columns):
    step = {"name": "run", "measures": "accuracy"} if columns == 1 else {}
    _, log = finish(
        start(*command(lamp_table, tmp_path, devices_per_member=columns, **step), devices=4)
    )
    assert f"{4 // columns}x{columns} mesh" in log
    assert_same_models(tmp_path, one_device)
    if step:
        assert_same_results(tmp_path, one_device)


@pytest.mark.parametrize("columns", [1, 2])
def test_two_processes(one_device, lamp_table, tmp_path, columns):
    pytest.importorskip("grain")
    settings = {"measures": "accuracy", "devices_per_member": columns, "checkpoint_seconds": 0}
    # Each host has the folder at a path of its own.
    places = tmp_path, tmp_path.with_name(f"{tmp_path.name}-mounted")
    places[1].symlink_to(tmp_path)
    with hosts(2, lambda i: command(lamp_table, places[i], "run", **settings)) as both:
        (first, log), (second, _) = map(finish, both)
    assert "on 2 hosts" in log
    assert ("Report:" in first, "Report:" in second) == (True, False)
    assert_same_models(tmp_path, one_device)
    assert_same_results(tmp_path, one_device)


@pytest.mark.parametrize(("signal", "saved_on", "resumed_on"), [(15, 4, 1), (2, 4, 2)])
def test_a_signal_saves_and_other_devices_resume(
    one_device, lamp_table, tmp_path, signal, saved_on, resumed_on
):
    arguments = command(lamp_table, tmp_path)
    _, log = finish(
        start(*cbm_jax(arguments[2:], signal, "training"), devices=saved_on), status=128 + signal
    )
    assert "Stopped and saved" in log
    assert "Traceback" not in log
    [saved] = tmp_path.glob("checkpoints/0/*/*/step_*/checkpoint.json")
    assert json.loads(saved.read_text())["finished"] is False
    finish(start(*arguments, devices=resumed_on))
    assert saved.exists()
    assert_same_models(tmp_path, one_device)


def step_and_arguments(columns=1, encoder="compact"):
    settings = TrainSettings(
        modes="joint", seeds="0-3", encoder=encoder, weights="none", batch_size=8
    )
    groups = (
        DataSettings(image_size=32),
        settings,
        ExecutionSettings(devices_per_member=columns, member_map="loop"),
    )
    [pipeline] = Job(lamps(40), RunFolder("unused"), *groups).pipelines
    [(stage, setup)], train = pipeline.setups.items(), pipeline.data.splits["train"]
    layout, ones = pipeline.sizings[stage].layout, np.ones(4, "f")
    numbers, loss_sum, factors = layout.put((stacked(stage.members), ones, ones))
    state, _ = jax.eval_shape(lambda: programs.init(setup, layout, numbers, train.images[:1], {}))
    state = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=factors.sharding), state
    )
    feed = Feed(Samples(train.images, train.concepts, train.labels), range(4), 8, 2, layout, False)
    step = jax.jit(lambda *arguments: programs.train(setup, layout, *arguments))
    return step, (state, loss_sum, numbers, factors, next(feed.blocks(0, 2)), feed.shared, ones)


def test_only_a_shared_batch_needs_communication():
    script = (
        "from tests.training.test_devices import step_and_arguments\n"
        "for columns in (1, 2):\n"
        "    step, arguments = step_and_arguments(columns)\n"
        "    print(step.lower(*arguments).compile().as_text(), '\\0')"
    )
    members_only, shared, _ = finish(start("-c", script, devices=4))[0].split("\0")
    collectives = (
        r"\b(all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter|"
        r"collective-broadcast)"
    )
    assert "num_partitions=4" in members_only
    assert not re.search(collectives, members_only)
    assert re.search(collectives, shared)


@pytest.mark.parametrize("encoder", ["compact", "vgg11_bn"])
def test_the_step_lowers_for_accelerators_with_their_own_convolution(encoder):
    step, arguments = step_and_arguments(encoder=encoder)
    layers = {"compact": 3, "vgg11_bn": 7}[encoder]  # VGG's last two share one lowered function.
    for platform in ("tpu", "cuda", "cpu"):
        module = jax.export.export(step, platforms=[platform])(*arguments).mlir_module()
        count = module.count("stablehlo.convolution")
        assert count == 0 if platform == "cpu" else count >= 3 * layers - 1
