"""Which family a checkpoint is of, and its sizes, in the words of transformers.

timm's config gives only an architecture's name, so the sizes of those that we have are here.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from cbm_jax.config.hub import read_config
from data_pipelines.errors import InputError, listing
from data_pipelines.files import Json

# By `model_type`: the encoder that takes any size of it.
FAMILIES = {
    "dinov2": "dinov2_small",
    "dinov2_with_registers": "dinov2_small",
    "vit": "vit_base",
    "siglip": "siglip_base",
    "siglip_vision_model": "siglip_base",
    "convnext": "convnext_tiny",
    "resnet": "resnet50",
    "densenet": "densenet121",
    "vgg": "vgg11_bn",
}
_WORDS = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
_TRANSFORMERS = {
    "tiny": (192, 12, 3, 768),
    "small": (384, 12, 6, 1536),
    "base": (768, 12, 12, 3072),
    "large": (1024, 24, 16, 4096),
    "so400m": (1152, 27, 16, 4304),
    "huge": (1280, 32, 16, 5120),
    "giant": (1408, 40, 16, 6144),
    "gigantic": (1664, 48, 16, 8192),
    "giantopt": (1536, 40, 16, 6144),
}
_GIANT_DINOV2 = (1536, 40, 24, 4096)
_TRANSFORMER = re.compile(
    rf"(?:vit|deit)_({'|'.join(_TRANSFORMERS)})_patch(\d+)_(?:\d+|(?:reg(\d)_)?(dinov2)|(siglip)_\d+)"
)
_WITH_TANH = re.compile("giantopt|base_patch32|so400m_patch16|large_patch16_siglip_512")
_OTHERS: dict[str, dict[str, object]] = {
    **{
        f"convnext_{size}": {"depths": (3, 3, depth, 3), "hidden_sizes": (width,)}
        for size, depth, width in (
            ("tiny", 9, 96),
            ("small", 27, 96),
            ("base", 27, 128),
            ("large", 27, 192),
            ("xlarge", 27, 256),
        )
    },
    "resnet18": {"depths": (2, 2, 2, 2), "layer_type": "basic"},
    "resnet34": {"depths": (3, 4, 6, 3), "layer_type": "basic"},
    **{
        f"resnet{layers}": {"depths": depths, "layer_type": "bottleneck"}
        for layers, depths in (
            (26, (2, 2, 2, 2)),
            (50, (3, 4, 6, 3)),
            (101, (3, 4, 23, 3)),
            (152, (3, 8, 36, 3)),
            (200, (3, 24, 36, 3)),
        )
    },
    "densenet121": {"depths": (6, 12, 24, 16)},
    "densenet161": {"depths": (6, 12, 36, 24), "growth_rate": 48},
    "densenet169": {"depths": (6, 12, 32, 32)},
    "densenet201": {"depths": (6, 12, 48, 32)},
    "vgg11_bn": {"depths": (1, 1, 2, 2, 2)},
    "vgg13_bn": {"depths": (2, 2, 2, 2, 2)},
    "vgg16_bn": {"depths": (2, 2, 3, 3, 3)},
    "vgg19_bn": {"depths": (2, 2, 4, 4, 4)},
}
_TIMM_WORDS = {
    "embed_dim": "hidden_size",
    "depth": "num_hidden_layers",
    "num_heads": "num_attention_heads",
    "dims": "hidden_sizes",
}


def described(weights: str) -> dict[str, Any]:
    """The config that is published with these weights. A family that we lack is refused."""
    config = read_config(weights)
    if "model_type" not in config and "architecture" in config:
        config = _of_timm(config)
    if config.get("model_type", "vit") not in FAMILIES:
        raise InputError(
            f"{weights} is a {config['model_type']}, and the families that cbm-jax has are "
            f"{listing(dict.fromkeys(name.partition('_')[0] for name in FAMILIES))}. Compute its "
            "patch features elsewhere, as an array of (images, rows, columns, width), and pass "
            "that as --vectors. The patch head, the verdict and the repair then use those."
        )
    return config


def _of_timm(config: Mapping[str, Json]) -> dict[str, Json]:
    name = str(config["architecture"])
    found: dict[str, object] = {"model_type": name}
    if name in _OTHERS:
        found = _OTHERS[name] | {
            "model_type": next(own for own in FAMILIES if name.startswith(own))
        }
    elif parts := _TRANSFORMER.fullmatch(name):
        size, patch, registers, dinov2, siglip = parts.groups()
        gated = bool(dinov2) and size == "giant"
        found = dict(zip(_WORDS, _GIANT_DINOV2 if gated else _TRANSFORMERS[size], strict=True))
        # Only the shapes that came with SigLIP 2 have its tanh.
        tanh = siglip and _WITH_TANH.search(name)
        found |= {
            "model_type": dinov2 or siglip or "vit",
            "patch_size": int(patch),
            "num_register_tokens": int(registers or 0),
            "use_swiglu_ffn": gated,
            "hidden_act": "gelu_pytorch_tanh" if tanh else "gelu",
        }
        if config.keys() & {"embed_dim", "mlp_ratio"}:
            del found["intermediate_size"]
    return found | {_TIMM_WORDS.get(word, word): value for word, value in config.items()}
