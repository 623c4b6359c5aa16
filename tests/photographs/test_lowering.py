"""Every program of a default run, and of its repair, lowers for a GPU and for a TPU."""

import json

from tests.support import finish, start

# It takes an accelerator's paths, and lowers each program as it is first given arrays.
LOWERING = """
import functools, json, pathlib, sys, jax, pytest
jit, lowered = jax.jit, {}
jax.default_backend = lambda: "gpu"

class Lowering:
    def __init__(self, function, **options):
        self.function, self.seen = jit(function, **options), set()
        self.name = getattr(getattr(function, "func", function), "__name__", "")
    def __getattr__(self, name):
        return getattr(self.function, name)
    def lower(self, *a, **k):
        traced = self.function.trace(*a, **k)
        if id(traced.jaxpr) not in self.seen:
            self.seen.add(id(traced.jaxpr))
            for platform in ("cuda", "tpu"):
                text = traced.lower(lowering_platforms=(platform,)).as_text()
                assert "callback" not in text and "f64" not in text, self.name
                lowered.setdefault(self.name, []).append(platform)
        return traced.lower()
    def __call__(self, *a, **k):
        if not any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((a, k))):
            self.lower(*a, **k)
        return self.function(*a, **k)

def watched(function=None, **options):
    if function is None:
        return functools.partial(watched, **options)
    ours = sys._getframe(1).f_globals["__name__"].startswith("cbm_jax")
    return (Lowering if ours else jit)(function, **options)

jax.jit = watched
import cbm_jax
from tests.rooms import use_tiny_backbone
rooms, out = map(pathlib.Path, sys.argv[1:])
use_tiny_backbone(pytest.MonkeyPatch(), rooms)
cbm_jax.run(rooms / "labels.csv", out=out, seeds=range(2), epochs=2, predictor_epochs=1)
cbm_jax.repair_run(out, regions=rooms / "boxes.csv")
print(json.dumps(lowered))
"""


def test_each_program_lowers_with_no_callback_or_double_precision(rooms, tmp_path):
    printed = finish(start("-c", LOWERING, rooms, tmp_path / "run"))[0]
    lowered = json.loads(printed.splitlines()[-1])
    assert {"_features", "train", "_step", "_fit"} <= lowered.keys()
    assert all(set(platforms) == {"cuda", "tpu"} for platforms in lowered.values())
