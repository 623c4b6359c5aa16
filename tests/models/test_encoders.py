"""What each entry says of its encoder is true, and each encoder has a forward derivative."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import cbm_jax
from cbm_jax.encoders.backbone import HeadAlone
from cbm_jax.encoders.weights import variable_shapes
from cbm_jax.registry import ENCODERS
from tests.support import assert_close, float64

SHALLOW = {"resnet18": (1, 1), "resnet50": (1, 1), "densenet121": (2, 1)}
LARGER_TWINS = {"convnext_small", "vit_base", "dinov2_base"}


def draw(shapes, seed=0):
    rng = np.random.default_rng(seed)

    def leaf(like):
        if like.ndim == 1:
            return rng.uniform(0.4, 0.6, like.shape)
        return rng.normal(size=like.shape) * (2 / np.prod(like.shape[:-1])) ** 0.5

    return jax.tree.map(leaf, shapes)


def shallow(name, head=None):
    module = ENCODERS[name].build(3, head=head)
    return module.clone(depths=SHALLOW[name]) if name in SHALLOW else module


@pytest.mark.parametrize(
    "name", [n for n in ENCODERS if n not in LARGER_TWINS and ENCODERS[n].reads_pixels]
)
def test_the_last_layer_and_the_smallest_image(name):
    entry = ENCODERS[name]
    shapes = variable_shapes(entry.build(3), (entry.smallest_image,) * 2)
    last = shapes["params"].pop(entry.last_layer)
    assert last["bias"].shape == (3,)
    if entry.published:
        image = np.zeros((1, entry.smallest_image, entry.smallest_image, 3), "f")
        features = jax.eval_shape(entry.build(0).apply, shapes, image)
        alone = jax.eval_shape(HeadAlone(3, entry.last_layer).init, jax.random.key(0), features)
        assert alone["params"] == {entry.last_layer: last}


def test_the_first_head_is_the_default_and_an_unknown_one_is_refused():
    assert ENCODERS["compact"].build(3).head == "global"
    with pytest.raises(cbm_jax.InputError, match=r"no head 'locl'.*local"):
        ENCODERS["compact"].build(3, head="locl")


@pytest.mark.parametrize("name", ["compact", "resnet18", "densenet121"])
def test_the_grad_cam_layer_is_the_last_with_rectified_maps(name):
    module, x = shallow(name), np.random.default_rng(0).normal(size=(3, 16, 16, 3)).astype("f")
    fn = functools.partial(module.apply, jax.device_put(draw(variable_shapes(module, (16, 16)))))
    layer = "layer2" if name == "resnet18" else ENCODERS[name].grad_cam_layer  # It has two levels.
    named, found = (cbm_jax.attribution.grad_cam(fn, layer) for layer in (layer, None))
    assert_close(named(x, np.arange(3)), found(x, np.arange(3)), 1e-6)


@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize("name", ["compact", "resnet50", "densenet121"])
def test_jvp_matches_finite_differences(name, train):
    module = shallow(name)
    variables = draw(variable_shapes(module, (16, 16)))
    image = jax.ShapeDtypeStruct((4, 16, 16, 3), "f")
    point, direction = (draw((variables["params"], image), seed) for seed in (1, 2))

    def apply(params, x):
        return module.apply(variables | {"params": params}, x, train, mutable="batch_stats")[0]

    @jax.jit
    def at(step, point, direction):
        return jax.jvp(apply, jax.tree.map(lambda p, d: p + step * d, point, direction), direction)

    with float64():
        (before, _), (_, slope), (after, _) = (
            jax.device_get(at(jnp.float64(step), point, direction)) for step in (-1e-8, 0, 1e-8)
        )
    assert_close(slope, (after - before) / 2e-8, 1e-5)
