"""The features that a skilled user would try first: timm's DINOv2."""

from __future__ import annotations

from collections.abc import Sequence

import joblib
import numpy as np
import timm
import torch
from PIL import Image, ImageOps

from data_pipelines.storage.local import cache_folder


@joblib.Memory(cache_folder() / "timm", verbose=0).cache
def _class_tokens(files: Sequence[str]) -> np.ndarray:
    """Of each whole image, stretched to 224 pixels square."""
    network = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=224)
    mean, std = (np.array(network.pretrained_cfg[name], "f") for name in ("mean", "std"))

    def pixels(file: str) -> np.ndarray:
        with Image.open(file) as image:
            upright = ImageOps.exif_transpose(image).convert("RGB")
        return np.asarray(upright.resize((224, 224), Image.Resampling.BICUBIC), "f") / 255

    found = []
    with torch.inference_mode():
        for first in range(0, len(files), 8):
            batch = (np.stack([pixels(file) for file in files[first : first + 8]]) - mean) / std
            found.append(network.eval()(torch.from_numpy(batch).permute(0, 3, 1, 2)).numpy())
    return np.concatenate(found)


def class_tokens(files: Sequence[str]) -> np.ndarray:
    order = sorted(files)
    return _class_tokens(order)[np.searchsorted(order, files)]
