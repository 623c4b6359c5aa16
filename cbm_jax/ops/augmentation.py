"""Random changes to a batch of images, on the device. Each image draws its own."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from cbm_jax.config.augmentations import Augmentation
from cbm_jax.ops.gathering import apart

_LUMA = (0.299, 0.587, 0.114)


def augment(images: jax.Array, augmentation: Augmentation, *, key: jax.Array) -> jax.Array:
    """Takes uint8 `(batch, height, width, 3)`, and returns float32 from 0 to 1."""
    if augmentation == Augmentation():
        return images / jnp.float32(255)
    draws = _draws(key, len(images))
    return jax.vmap(lambda x, u: _recolour(_move(x, augmentation, u[:8]), augmentation, u[8:]))(
        images, draws
    )


def move_masks(masks: jax.Array, augmentation: Augmentation, *, key: jax.Array) -> jax.Array:
    """Moves boolean `(batch, height, width)` masks as `augment` moves images with the same key."""
    images = jnp.repeat(masks[..., None] * np.uint8(255), 3, axis=-1)
    draws = _draws(key, len(masks))[:, :8]
    return jax.vmap(lambda x, u: _move(x, augmentation, u))(images, draws)[..., 0] > 0.5


def _draws(key: jax.Array, count: int) -> jax.Array:
    return jax.random.uniform(key, (count, 13), minval=-1)


def _move(image: jax.Array, how: Augmentation, draws: jax.Array) -> jax.Array:
    """`draws` are uniform from -1 to 1."""
    if how.flip_left_right:
        image = jnp.where(draws[0] > 0, image[:, ::-1], image)
    if how.flip_up_down:
        image = jnp.where(draws[1] > 0, image[::-1], image)
    if how.rotation or how.zoom or how.least_crop < 1:
        return _warp(image, how, draws[2:]) / 255
    if how.shift:  # By whole pixels, which neither blurs nor needs interpolation.
        size = np.array(image.shape[:2])
        most = np.rint(how.shift * size)
        offsets = (jnp.floor((draws[2:4] + 1) * (most + 0.5)) - most).astype(int)
        rows, columns = ((jnp.arange(n) + offsets[i]).clip(0, n - 1) for i, n in enumerate(size))
        places = rows[:, None] * size[1] + columns[None]
        pixels = image.reshape(-1, 3).at[places]
        image = _settled(pixels.get(mode="promise_in_bounds", wrap_negative_indices=False))
    return image / jnp.float32(255)


def _warp(image: jax.Array, how: Augmentation, draws: jax.Array) -> jax.Array:
    """A random resized crop, turn, zoom and shift, as one bilinear resampling over black."""
    size = np.array(image.shape[:2], np.float32)
    crop = jnp.ones(2)
    if how.least_crop < 1:
        area = how.least_crop + (1 - how.least_crop) * (draws[4] + 1) / 2
        aspect = (4 / 3) ** (draws[5] * np.array([1, -1]))
        crop = jnp.minimum(jnp.sqrt(area * aspect), 1)
    centre = (size - 1) / 2 + draws[:2] * size * (how.shift + (1 - crop) / 2)
    step, angle = crop / (1 + how.zoom * draws[3]), jnp.radians(how.rotation * draws[2])
    y, x = ((jnp.indices(image.shape[:2])[i] - (size[i] - 1) / 2) * step[i] for i in (0, 1))
    source = [
        centre[0] + y * jnp.cos(angle) + x * jnp.sin(angle),
        centre[1] + x * jnp.cos(angle) - y * jnp.sin(angle),
    ]
    edge = "constant" if how.rotation or how.zoom or how.shift else "nearest"

    def resample(channel: jax.Array) -> jax.Array:
        return jax.scipy.ndimage.map_coordinates(channel, source, order=1, mode=edge)

    return jax.vmap(resample, in_axes=2, out_axes=2)(image.astype(jnp.float32))


def _settled(x: jax.Array) -> jax.Array:
    """`x`, which a CPU then reads from memory instead of working it out again at each use."""
    return lax.platform_dependent(x, cpu=lambda x: apart(jnp.asarray, x), default=jnp.asarray)


def _grey(planes: jax.Array) -> jax.Array:
    red, green, blue = (plane * weight for plane, weight in zip(planes, _LUMA, strict=True))
    return (red + green + blue)[None]


def _recolour(image: jax.Array, how: Augmentation, draws: jax.Array) -> jax.Array:
    if not (how.brightness or how.contrast or how.saturation or how.hue or how.greyscale):
        return image
    planes = _settled(image.transpose(2, 0, 1))  # Rows of three numbers would not vectorise.

    def stretch(base: jax.Array | float, amount: jax.Array) -> jax.Array:
        return jnp.clip(base + (1 + amount) * (planes - base), 0, 1)

    if how.brightness:
        planes = stretch(0, how.brightness * draws[0])
    if how.contrast:
        planes = stretch(_grey(planes).mean(), how.contrast * draws[1])
    if how.saturation:
        planes = stretch(_grey(planes), how.saturation * draws[2])
    if how.hue:
        planes = turn_hue(planes, how.hue * draws[3])
    if how.greyscale:
        planes = jnp.where((draws[4] + 1) / 2 < how.greyscale, _grey(planes), planes)
    return _settled(planes).transpose(1, 2, 0)


def turn_hue(planes: jax.Array, turns: jax.Array | float) -> jax.Array:
    """Adds `turns` to each pixel's hue in HSV, where a whole turn is 1. Colours come first."""
    red, green, blue = planes
    top = jnp.maximum(jnp.maximum(red, green), blue)
    chroma = top - jnp.minimum(jnp.minimum(red, green), blue)
    sixths = jnp.where(
        top == red,
        green - blue,
        jnp.where(top == green, blue - red + 2 * chroma, red - green + 4 * chroma),
    ) / jnp.where(chroma > 0, chroma, 1)

    def plane(start: int) -> jax.Array:
        place = start + sixths + 6 * turns
        place -= 6 * jnp.floor(place / 6)  # Many times faster than a remainder.
        return top - chroma * jnp.clip(jnp.minimum(place, 4 - place), 0, 1)

    return jnp.stack([plane(5), plane(3), plane(1)])
