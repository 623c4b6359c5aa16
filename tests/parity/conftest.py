"""These tests need PyTorch, and run under `make parity`."""

import functools
import os
import warnings

import jax
import numpy as np
import pytest
import torch

import cbm_jax
from experiments.baseline import models

jax.config.update("jax_disable_most_optimizations", False)
os.environ["XLA_FLAGS"] = os.environ["XLA_FLAGS"].replace("emitters=false", "emitters=true")


@pytest.fixture(autouse=True)
def _allow_the_peers_warnings():
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", module="torch|captum|zennit|timm|transformers|huggingface_hub"
        )
        yield


@pytest.fixture(scope="session")
def twins(tmp_path_factory):
    """A torchvision network with unsettled weights, and our function with the same."""

    @functools.lru_cache(maxsize=1)
    def make(name):
        torch.manual_seed(0)
        model, file = (
            models.unsettle(models.encoder(name, 10)),
            tmp_path_factory.getbasetemp() / "weights.pt",
        )
        torch.save(model.state_dict(), file)
        return model, cbm_jax.import_encoder(name, file)

    return make


@pytest.fixture
def agree(record_property):
    """Checks the largest difference, as a share of the peer's largest value, and notes it."""

    def check(ours, theirs, tolerance):
        theirs = theirs.detach().numpy() if torch.is_tensor(theirs) else theirs
        assert np.shape(ours) == theirs.shape
        difference = np.abs(ours - theirs).max() / np.abs(theirs).max()
        record_property("difference", float(difference))
        assert difference <= tolerance

    return check


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("largest differences from the peers")
    for report in sorted(terminalreporter.stats.get("passed", ()), key=lambda r: r.nodeid):
        if differences := [value for _, value in report.user_properties]:
            terminalreporter.line(f"{max(differences):9.1e}  {report.head_line}")
