"""The launch scripts, with stand-ins for `gcloud` and `srun` that print what they are given."""

import os
import shlex
import subprocess

import pytest

from cbm_jax.cli import flags
from cbm_jax.cli.commands import COMMANDS
from tests.support import ROOT

POD = ["tpu_pod.sh", "name", "zone", "gs://bucket/my runs", "dist/cbm_jax.whl"]


@pytest.mark.parametrize(
    ("script", "cluster", "out"),
    [(POD, "tpu", "gs://bucket/my runs/thesis"), (["slurm.sbatch"], "slurm", "runs/thesis")],
)
def test_a_script_gives_each_host_a_command_that_parses(tmp_path, script, cluster, out):
    for name in ("gcloud", "srun"):
        (tmp_path / name).write_text('#!/bin/sh\necho "$*"\n')
        (tmp_path / name).chmod(0o755)
    said = subprocess.check_output(
        ["bash", *script, "--epochs=3"],
        cwd=ROOT / "experiments/launch",
        env={"PATH": f"{tmp_path}:{os.defpath}"},
        text=True,
    )
    words = shlex.split(said.partition("cbm-jax run")[2])
    given = flags.parse(COMMANDS["run"].groups, words, None)
    assert (given["cluster"], given["out"], given["epochs"]) == (cluster, out, 3)
