"""DINOv2 (Oquab et al., 2024): a vision transformer with layer scale and patches of 14 pixels."""

from __future__ import annotations

import functools

from cbm_jax.encoders.entry import EncoderEntry, Rename
from cbm_jax.encoders.vit import VIT_NAMES, VisionTransformer, adapt, fields_from


def _entry(width: int, weights: str) -> EncoderEntry:
    return EncoderEntry(
        functools.partial(
            VisionTransformer,
            layer_scale=True,
            depths=(12,),
            width=width,
            heads=width // 64,
            patch=14,
        ),
        VisionTransformer.last_layer,
        "blocks.11/norm1",
        smallest_image=14,
        patch=14,
        weights=weights,
        one_by_one=True,
        renames=(
            *VIT_NAMES,
            Rename(r"\.layer_scale([12])\.lambda1$", r".ls\1.gamma"),
            Rename("^register_tokens$", "reg_token"),
            Rename(r"\.weights_in\.", ".fc1."),
            Rename(r"\.weights_out\.", ".fc2."),
        ),
        adapt=adapt,
        fields_from=fields_from,
    )


DINOV2_SMALL = _entry(384, "facebook/dinov2-small")
DINOV2_BASE = _entry(768, "facebook/dinov2-base")
