"""Patch features that came with a dataset. They are found by their image, as a backbone's are."""

from __future__ import annotations

import numpy as np

from cbm_jax.models.feature_store import FeatureStore, image_keys
from data_pipelines.dataset import Dataset
from data_pipelines.errors import InputError
from data_pipelines.storage.local import cache_folder

_ROUNDING = 0.05  # Of the largest feature: how far two passes over one image may differ.


def _store(patches: tuple[int, ...]) -> FeatureStore:
    folder = cache_folder() / "features" / "-".join(map(str, patches))
    return FeatureStore(folder, patches[:3], np.dtype(np.float16))


def keep_patches(data: Dataset) -> Dataset:
    """Puts any that the dataset has into the cache. Whatever loads one must call this."""
    for split in data.splits.values() if data.description.patches else ():
        store = _store(data.description.patches)
        kept = np.empty(store.shape, store.dtype)
        for key, grid in zip(image_keys(split.images), split.extras["patches"], strict=True):
            if not store.read(key, kept):
                store.write(key, grid, share=False)
            elif np.abs(kept - grid).max() > _ROUNDING * np.abs(grid).max():
                raise InputError(
                    f"In {data.name}, one image has different patch features in different rows. "
                    "Check their order, or add an array of the images' names to the file."
                )
    return data


def given_patches(patches: tuple[int, ...], images: np.ndarray) -> np.ndarray:
    store = _store(patches)
    found = np.empty((len(images), *store.shape), store.dtype)
    if not all(map(store.read, image_keys(images), found)):
        raise InputError("This model reads patch features, and none were given for these images.")
    return found
