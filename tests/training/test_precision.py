"""What the package compiles names its precision, with no help from a global setting."""

import re

from tests.support import finish, start

EVERYTHING = """
import sys, jax, numpy as np, cbm_jax
from tests.support import lamps
assert jax.config.jax_default_matmul_precision is None
data, settings = lamps(), dict(epochs=1, predictor_epochs=1, seeds=0)
run = cbm_jax.run(data, out=sys.argv[1], modes="sequential", **settings)
model, test = cbm_jax.load_model(run), data.splits["test"]
model.predict(test.images), model.task_logits(model.preprocess(test.images[:2]))
vectors = cbm_jax.Dataset.from_arrays(test.images[:, 4, :, 0] / 255, test.concepts, test.labels)
cbm_jax.run(vectors, out=sys.argv[1] + "2", modes="joint", bottleneck="embedding", batch_size=4,
            measures="random_concepts", **settings)
"""


def test_training_is_lowered_at_tf32_and_maps_at_the_highest_precision(tmp_path):
    dumped = {"JAX_DUMP_IR_TO": str(tmp_path / "programs")}
    finish(start("-c", EVERYTHING, tmp_path / "run", environment=dumped))
    products = [
        (file.name, line)
        for file in (tmp_path / "programs").glob("*.mlir")
        for line in re.findall(r"stablehlo\.(?:dot_general|convolution).*", file.read_text())
    ]
    for program in ("train", "_predict", "_encode", "_maps", "_fit", "_read", "_trained"):
        assert any(program in name for name, _ in products), program
    assert not {name for name, line in products if "HIGH" not in line}
    assert all("HIGHEST" in line for name, line in products if "_maps" in name)
    assert any("HIGH>" in line or "HIGH]" in line for name, line in products if "train" in name)
