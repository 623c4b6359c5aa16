import colorsys

import jax
import numpy as np
import pytest
from jax import lax

from cbm_jax.config.augmentations import AUGMENTATIONS, Augmentation
from cbm_jax.ops import max_pool
from cbm_jax.ops.augmentation import augment, turn_hue
from cbm_jax.ops.pooling import adaptive_avg_pool


@pytest.mark.parametrize(
    ("window", "stride", "padding"), [(2, 2, 0), (3, 2, 1), (2, 1, 0), (2, 3, 0), (3, 3, 1)]
)
def test_max_pool_matches_lax_ties_included(window, stride, padding):
    x = np.random.default_rng(0).integers(-3, 1, (2, 9, 8, 3)).astype("f")
    sides = ((0, 0), *[(padding, padding)] * 2, (0, 0))

    @jax.jit
    def both():
        ours = jax.vjp(lambda x: max_pool(x, window, stride=stride, padding=padding), x)
        theirs = jax.vjp(
            lambda x: lax.reduce_window(
                x, -np.inf, lax.max, (1, window, window, 1), (1, stride, stride, 1), sides
            ),
            x,
        )
        return [
            (y, back(1 + np.arange(y.size, dtype="f").reshape(y.shape))[0])
            for y, back in (ours, theirs)
        ]

    for actual, expected in zip(*both(), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_adaptive_windows_overlap_as_in_pytorch():
    x = np.tile(np.arange(9, dtype="f"), (9, 1))[None, ..., None]
    np.testing.assert_allclose(
        adaptive_avg_pool(x, 7)[0, 0, :, 0], [0.5, 1.5, 2.5, 4, 5.5, 6.5, 7.5], rtol=1e-6
    )


def test_hue_matches_colorsys():
    pixels = np.random.default_rng(0).random((50, 3)).astype("f")
    pixels[0] = 0.4
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in pixels]
    expected = [colorsys.hsv_to_rgb((h - 0.23) % 1, s, v) for h, s, v in hsv]
    np.testing.assert_allclose(jax.jit(turn_hue)(pixels.T, -0.23).T, expected, atol=1e-5)


def augmented(images, how):
    return np.asarray(jax.jit(lambda x: augment(x, how, key=jax.random.key(0)))(images))


def test_the_default_only_shifts_by_whole_pixels():
    image = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    seen = set()
    for result in np.rint(augmented(np.tile(image, (400, 1, 1, 1)), AUGMENTATIONS["shift"]) * 255):
        [shift] = [
            (i, j)
            for i in range(5)
            for j in range(5)
            if (result[2:30, 2:30] == image[i : i + 28, j : j + 28]).all()
        ]
        seen.add(shift)
    assert len(seen) == 25


@pytest.mark.parametrize("name", ["cards", "birds", "medical"])
def test_each_image_draws_its_own_change(name):
    image = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
    results = augmented(np.tile(image, (8, 1, 1, 1)), AUGMENTATIONS[name])
    assert -1e-6 <= results.min() < results.max() <= 1 + 1e-6
    assert len({result.tobytes() for result in results}) == 8


def test_rotation_stays_within_its_angle():
    images = np.zeros((200, 41, 41, 3), np.uint8)
    images[:, 20, 35] = 255
    results = augmented(images, Augmentation(rotation=15))[..., 0]
    rows, columns = (
        (results * axis).sum((1, 2)) / results.sum((1, 2)) - 20 for axis in np.indices((41, 41))
    )
    np.testing.assert_allclose(np.hypot(rows, columns), 15, atol=0.2)
    assert 14 < np.abs(np.degrees(np.arctan2(rows, columns))).max() < 15.5
