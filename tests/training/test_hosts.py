"""Hosts that are preempted, fail, die, or share nothing but a bucket."""

import csv
import io
import json
import re
import shlex
import shutil
import urllib.parse
import urllib.request

import pytest

from tests.support import ROOT, SGD, finish, flags, read_csv, start
from tests.training.hosts import PHASES, cbm_jax, emulated_bucket, free_port, hosts

SETTINGS = SGD | {"modes": "joint", "seeds": "0,2", "image_size": 16, "measures": "accuracy"}


@pytest.fixture
def bucket():
    pytest.importorskip("gcp_storage_emulator")
    with emulated_bucket() as variables:
        yield variables


def objects(bucket, name=""):
    """Asks the emulator itself: for an object's bytes, or with no name for all their names."""
    url = f"{bucket['STORAGE_EMULATOR_HOST']}/storage/v1/b/bucket/o"
    url += f"/{urllib.parse.quote(name, safe='')}?alt=media" if name else ""
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return response.read() if name else [item["name"] for item in json.load(response)["items"]]


def values(rows):
    names = [name for name in rows[0] if name not in ("value", "folder")]
    return {tuple(row[name] for name in names): float(row["value"]) for row in rows}


def all_stop(processes, status, words):
    for process in processes:
        _, log = finish(process, status)
        assert words in log
        assert "Traceback" not in log


def test_the_rehearsal_in_the_guide_runs(lamp_table, tmp_path):
    folder = shutil.copytree(lamp_table.parent, tmp_path / "mine")
    [code] = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/scale.md").read_text(), re.DOTALL)
    code = code.replace(":8476", f":{free_port()}").replace("\\\n", "").replace(" &", "")
    small = flags(modes="joint", epochs=1, image_size=16, measures="accuracy")
    both = [
        start(*cbm_jax(shlex.split(line)[1:] + small), cwd=folder) for line in code.splitlines()[1:]
    ]
    try:
        outputs = [finish(process)[0] for process in both]
    finally:
        both[-1].kill()
    assert [output.endswith("runs/hosts/report.html\n") for output in outputs] == [False, True]
    assert {row["seed"] for row in read_csv(folder / "runs/hosts/results.csv")} == {"0", "1"}


@pytest.mark.parametrize("phase", PHASES)
def test_a_signal_to_one_host_stops_both(lamp_table, tmp_path, phase):
    arguments = ["run", *flags(data=lamp_table, out=tmp_path, **SETTINGS)]
    signalled = 0 if phase == "report" else 1
    with hosts(2, lambda i: cbm_jax(arguments, 15 * (i == signalled), phase)) as both:
        all_stop(both, 143, "Stopped and saved")
    assert not (tmp_path / "report.html").exists()
    saved = list(tmp_path.glob("checkpoints/0/*/*/step_*"))
    assert bool(saved) == (phase in ("training", "saving", "audit", "report"))


def test_a_host_that_dies_stops_the_other(lamp_table, tmp_path):
    arguments = ["run", *flags(data=lamp_table, out=tmp_path, **SETTINGS)]
    with hosts(2, lambda i: cbm_jax(arguments, 9 * i, "data")) as (first, _):
        all_stop([first], 2, "A host has died")


def test_a_host_that_fails_stops_the_other(lamp_table, tmp_path):
    tables = lamp_table, tmp_path / "absent.csv"
    with hosts(2, lambda i: cbm_jax(["run", *flags(data=tables[i], out=tmp_path)])) as both:
        all_stop(both[:1], 2, "Process 1 failed")
        all_stop(both[1:], 2, "absent.csv: there is no such file")


def test_hosts_that_do_not_share_the_folder_are_told_so(lamp_table, tmp_path):
    with hosts(
        2, lambda i: cbm_jax(["run", *flags(data=lamp_table, out=tmp_path / f"{i}")])
    ) as both:
        all_stop(both, 2, "not seen by process 1. Give --out a folder that all mount")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize(("members", "before", "after"), [(3, 2, 1), (64, 4, 2)])
def test_a_sweep_in_a_bucket_is_preempted_and_resumes_on_fewer_hosts(
    bucket, tmp_path, members, before, after
):
    def own_disk(host):
        return bucket | {"CBM_JAX_CACHE": str(tmp_path / f"disk{host}")}

    cards = flags(data="class_level_cards", num_samples=200, image_size=16)
    stored = "gs://bucket/cards"
    finish(
        start(
            *cbm_jax(["generate", *cards, "--format=stored", f"--out={stored}"]),
            environment=own_disk(""),
        )
    )
    # A low rate, so that no seed comes near the ties that the note on `SGD` describes.
    settings = SGD | {"learning_rate": 0.002, "modes": "joint", "bottleneck": "logit"}
    settings |= {"seeds": f"0-{members - 1}", "measures": "accuracy,interventions"}
    settings |= {"measures": "accuracy,interventions,removal,evidence"} if members > 3 else {}
    arguments = ["run", *flags(data=stored, image_size=16, out="gs://bucket/run", **settings)]

    with hosts(before, lambda i: cbm_jax(arguments, 15 * (i == 1), "training"), own_disk) as first:
        all_stop(first, 143, "Stopped and saved")
    [manifest] = [name for name in objects(bucket) if name.endswith("checkpoint.json")]
    assert json.loads(objects(bucket, manifest))["finished"] is False

    with hosts(after, lambda i: cbm_jax(arguments), lambda i: own_disk(f"{i}-new")) as second:
        (output, _), *_ = map(finish, second)
    assert output.endswith("gs://bucket/run/report.html\n")
    assert manifest in objects(bucket)
    assert b"<html" in objects(bucket, "run/report.html")

    finish(start(*cbm_jax(["run", *cards, *flags(out=tmp_path / "one", **settings)])))
    found = list(csv.DictReader(io.StringIO(objects(bucket, "run/results.csv").decode())))
    expected = values(read_csv(tmp_path / "one/results.csv"))
    assert values(found) == pytest.approx(expected, abs=1e-4, nan_ok=True)


CACHE_AND_COMMITS = """
import os, sys, numpy as np, cbm_jax
from data_pipelines import buckets
from data_pipelines.storage import preparing
from tests.support import lamps

def cards():
    return cbm_jax.load_dataset("poker_cards", num_samples=20, image_size=16).splits["test"]

drawn = cards()
os.environ["XDG_CACHE_HOME"] += "-of-another-host"
preparing._build_images = lambda *_: sys.exit("The cards were drawn again.")
assert np.array_equal(cards().images, drawn.images)

settings = dict(out="gs://bucket/a run", modes="joint", seeds=0, epochs=2, checkpoint_seconds=0)
run = cbm_jax.train(lamps(), tensorboard=True, **settings)
images = lamps().splits["test"].images
expected = cbm_jax.load_model(run).predict(images).task
last = max(buckets.children(run / "checkpoints/0/joint_sigmoid/members_0-0"))
(last / "checkpoint.json").unlink()  # As if its upload had been cut short.
try:
    cbm_jax.load_model(run)
except cbm_jax.InputError as error:
    print(error)
cbm_jax.train(lamps(), **settings)
assert np.array_equal(cbm_jax.load_model(run).predict(images).task, expected)
assert cbm_jax.audit(run, measures="accuracy")
try:
    cbm_jax.train(lamps(), out="gs://absent/run")
except cbm_jax.InputError as error:
    print(error)
"""


def test_the_cache_is_shared_and_a_checkpoint_counts_once_committed(bucket, tmp_path):
    variables = bucket | {"CBM_JAX_CACHE": "gs://bucket/cache", "XDG_CACHE_HOME": f"{tmp_path}/a"}
    output, _ = finish(start("-c", CACHE_AND_COMMITS, environment=variables))
    assert "is unfinished or damaged" in output
    assert "Cannot open the bucket gs://absent: there is none." in output
    assert any("tfevents" in name for name in objects(bucket))


def test_other_addresses_are_refused(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "Cannot use s3://b/run. Give" in command("run", "--out=s3://b/run", fails=True)
    assert "Cannot use https://a/b.csv" in command("run", "--data=https://a/b.csv", fails=True)
    assert "may not hold *" in command("run", "--out=gs://b/run[1]", fails=True)
    small = flags(data="poker_cards", num_samples=20, image_size=16)
    message = command("inspect", *small, "--out=s3://b/figures", fails=True)
    assert "Cannot write s3://b/figures" in message
    assert not list(tmp_path.iterdir())
