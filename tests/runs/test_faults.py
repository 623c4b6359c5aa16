"""Kills, damage, a full disk and a second process lose no work."""

import json
import multiprocessing
import shutil
import time
import types

import numpy as np
import pytest

import cbm_jax
from cbm_jax.cli.main import main
from cbm_jax.runs.folder import RunFolder
from tests.conftest import once
from tests.support import SGD, finish, flags, lamps, start, weights

SETTINGS = SGD | {"modes": "joint", "seeds": "0,1", "epochs": 4, "checkpoint_seconds": 0}
CHUNK = "checkpoints/0/joint_sigmoid/members_0-1"


@pytest.fixture
def trained(tmp_path):
    source = once("faults", lambda out: cbm_jax.train(lamps(), out=out, **SETTINGS))
    return shutil.copytree(source, tmp_path / "run")


def test_ten_kills_change_nothing(lamp_table, tmp_path):
    settings = SETTINGS | {
        "modes": "sequential",
        "epochs": 24,
        "predictor_epochs": 20,
        "image_size": 16,
    }

    # Runs are forked from a server that has done the imports, so each starts in a moment.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["cbm_jax.api", "cbm_jax.cli.main"])

    def run(name):
        given = flags(data=lamp_table, out=tmp_path / name, measures="accuracy", **settings)
        process = context.Process(target=main, args=(["run", *given],), daemon=True)
        process.start()
        return process

    def saved():
        return set(tmp_path.glob("killed/checkpoints/0/*/*/step_*"))

    run("calm").join()
    for delay in np.random.default_rng(0).uniform(0, 0.2, 10):
        before, process = saved(), run("killed")
        # Most of a short run is spent starting, so the delay counts from its first new save.
        while saved() <= before and process.is_alive():
            time.sleep(0.02)
        time.sleep(delay)
        process.kill()
        process.join()
        assert process.exitcode == -9
    run("killed").join()
    assert (tmp_path / "killed/results.csv").read_bytes() == (
        tmp_path / "calm/results.csv"
    ).read_bytes()
    np.testing.assert_array_equal(
        *(weights(tmp_path / name, seed=1) for name in ("killed", "calm"))
    )
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize("harm", ["flip", "truncate", "manifest"])
def test_a_damaged_checkpoint_falls_back(trained, caplog, harm):
    expected, last = weights(trained, seed=1), trained / CHUNK / "step_28"
    file = max((p for p in last.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    (last / "checkpoint.json" if harm == "manifest" else file).write_bytes(
        content if harm == "flip" else content[:9]
    )
    with pytest.raises(cbm_jax.InputError, match="unfinished or damaged"):
        cbm_jax.load_model(trained, seed=1)
    earlier = (trained / CHUNK / "step_21").stat().st_mtime_ns
    cbm_jax.train(lamps(), out=trained, **SETTINGS)
    assert f"{last} is damaged. Falling back" in caplog.text
    assert (trained / CHUNK / "step_21").stat().st_mtime_ns == earlier
    np.testing.assert_array_equal(weights(trained, seed=1), expected)


def test_a_full_disk_leaves_the_last_checkpoint_whole(trained, monkeypatch):
    expected = weights(trained, seed=1)
    shutil.rmtree(trained / CHUNK / "step_28")
    # A limit on file size makes the system refuse writes, as a full disk does.
    script = (
        "import resource, signal, sys, jax, cbm_jax; from tests.support import lamps\n"
        "jax.config.update('jax_persistent_cache_min_compile_time_secs', 1e9)\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_IGN)\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))\n"
        f"try: cbm_jax.train(lamps(), out=sys.argv[1], **{SETTINGS})\n"
        "except cbm_jax.InputError as error: print(error)"
    )
    output, _ = finish(start("-c", script, trained))
    assert "Could not write a checkpoint" in output
    assert "File too large. Earlier checkpoints are whole" in output
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=4096))
        with pytest.raises(cbm_jax.InputError, match="No space left on device"):
            cbm_jax.train(lamps(), out=trained, **SETTINGS)
    assert [path.name for path in (trained / CHUNK).glob("step_*")] == ["step_21"]
    cbm_jax.train(lamps(), out=trained, **SETTINGS)
    np.testing.assert_allclose(weights(trained, seed=1), expected, atol=1e-4)


def test_a_second_process_is_refused(trained):
    with RunFolder(trained).locked():
        _, message = finish(start("-m", "cbm_jax", "audit", f"--out={trained}"), status=2)
    assert message.endswith(f"cbm-jax: Another process is working in {trained}.\n")


def test_a_finished_run_is_not_trained_again(trained, monkeypatch):
    monkeypatch.delattr("cbm_jax.training.programs.train")
    before = weights(trained, seed=0)
    cbm_jax.train(lamps(), out=trained, **SETTINGS | {"member_map": "vmap", "members_per_chunk": 1})
    np.testing.assert_array_equal(weights(trained, seed=0), before)


def test_other_settings_or_data_are_refused_by_name(trained):
    before = (trained / "config.json").read_bytes()
    with pytest.raises(
        cbm_jax.InputError, match="--seeds was 0,1 and is now 0,1,2; --epochs was 4 and is now 5"
    ):
        cbm_jax.train(lamps(), out=trained, **SETTINGS | {"epochs": 5, "seeds": range(3)})
    with pytest.raises(cbm_jax.InputError, match="images or labels have changed"):
        cbm_jax.train(lamps(seed=1), out=trained, **SETTINGS)
    assert (trained / "config.json").read_bytes() == before


def test_a_newer_format_is_refused(trained):
    config = json.loads((trained / "config.json").read_text())
    (trained / "config.json").write_text(json.dumps(config | {"format": 4}))
    for opening in (cbm_jax.load_model, cbm_jax.audit, cbm_jax.report):
        with pytest.raises(cbm_jax.InputError, match=r"format version 4.*Upgrade"):
            opening(trained)


def test_someone_elses_files_are_left_alone(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(cbm_jax.InputError, match=r"not a run folder, yet holds results\.csv"):
        cbm_jax.run(lamps(), out=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
