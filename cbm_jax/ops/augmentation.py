"""Random changes to a batch of images, on the device. Each image draws its own."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from cbm_jax.ops.gathering import apart
from cbm_jax.settings.recipes import Augmentation

_LUMA = (0.299, 0.587, 0.114)


def augment(images: jax.Array, augmentation: Augmentation, *, key: jax.Array) -> jax.Array:
    """Takes uint8 `(batch, height, width, 3)`, and returns float32 from 0 to 1."""
    if augmentation == Augmentation():
        return images / jnp.float32(255)
    draws = jax.random.uniform(key, (len(images), 13), minval=-1)
    return jax.vmap(lambda x, u: _recolour(_move(x, augmentation, u[:8]), augmentation, u[8:]))(
        images, draws
    )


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
        image = pixels.get(mode="promise_in_bounds", wrap_negative_indices=False)
        image = lax.platform_dependent(
            image, cpu=lambda image: apart(jnp.asarray, image), default=jnp.asarray
        )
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


def _grey(image: jax.Array) -> jax.Array:
    red, green, blue = (image[..., i, None] * weight for i, weight in enumerate(_LUMA))
    return red + green + blue


def _recolour(image: jax.Array, how: Augmentation, draws: jax.Array) -> jax.Array:
    def stretch(base: jax.Array | float, amount: jax.Array) -> jax.Array:
        return jnp.clip(base + (1 + amount) * (image - base), 0, 1)

    if how.brightness:
        image = stretch(0, how.brightness * draws[0])
    if how.contrast:
        image = stretch(_grey(image).mean(), how.contrast * draws[1])
    if how.saturation:
        image = stretch(_grey(image), how.saturation * draws[2])
    if how.hue:
        image = turn_hue(image, how.hue * draws[3])
    if how.greyscale:
        image = jnp.where((draws[4] + 1) / 2 < how.greyscale, _grey(image), image)
    return image


def turn_hue(image: jax.Array, turns: jax.Array | float) -> jax.Array:
    """Adds `turns` to each pixel's hue in HSV, where a whole turn is 1."""
    red, green, blue = (image[..., i, None] for i in range(3))
    top = jnp.maximum(jnp.maximum(red, green), blue)
    chroma = top - jnp.minimum(jnp.minimum(red, green), blue)
    sixths = jnp.select(
        [top == red, top == green],
        [green - blue, blue - red + 2 * chroma],
        red - green + 4 * chroma,
    ) / jnp.where(chroma > 0, chroma, 1)
    place = (jnp.broadcast_to(np.array([5, 3, 1], "f"), image.shape) + sixths + 6 * turns) % 6
    return top - chroma * jnp.clip(jnp.minimum(place, 4 - place), 0, 1)
