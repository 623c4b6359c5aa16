"""SigLIP's image tower (Zhai et al., 2023), layer for layer and name for name as in timm."""

from __future__ import annotations

import functools
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from cbm_jax.encoders import vit
from cbm_jax.encoders.checkpoints import StateDict
from cbm_jax.encoders.entry import EncoderEntry, Fields, Rename
from cbm_jax.encoders.transformer import SMALL_NORMAL, Mlp, attend, layer_norm, linear, widened


class SiglipImage(vit.VisionTransformer):
    """It has no class token. One learned query attends to the patches, and gives the features."""

    tanh_gelu: bool = True
    class_token: ClassVar[bool] = False

    @nn.nowrap
    def pooled(self, tokens: jax.Array, seen: jax.Array | None) -> jax.Array:
        def project(x: jax.Array, name: str, count: int = 1) -> jax.Array:
            return linear(count * self.width, dtype=self.dtype, name=f"attn_pool.{name}")(x)

        query = project(self.param("attn_pool.latent", SMALL_NORMAL, (1, 1, self.width)), "q")
        query = jnp.broadcast_to(query, (len(tokens), 1, self.width))
        key, value = jnp.split(project(tokens, "kv", 2), 2, -1)
        x = widened(project(attend(query, key, value, self.heads, seen)[:, 0], "proj"))
        mlp = Mlp(self.dtype, self.tanh_gelu, self.hidden, name="attn_pool.mlp")
        return x + mlp(layer_norm(x, "attn_pool.norm"))


def _adapt(
    tensors: StateDict, module: nn.Module, image_size: tuple[int, int] | None
) -> tuple[StateDict, Fields]:
    tensors, options = vit.adapt(tensors, module, image_size, timm={"tanh_gelu": False})
    for kind in ("weight", "bias"):
        if (joined := tensors.pop(f"attn_pool.in_proj_{kind}", None)) is not None:
            parts = np.split(joined, [len(joined) // 3])
            tensors[f"attn_pool.q.{kind}"], tensors[f"attn_pool.kv.{kind}"] = parts
    return tensors, options


_NAMES = (
    Rename(r"^text_model\.|^logit_(scale|bias)$|\.position_ids$", None),
    Rename(r"^vision_model\.", ""),
    Rename(r"^embeddings\.patch_embedding\.", "patch_embed.proj."),
    Rename(r"^embeddings\.position_embedding\.weight$", "position_embeddings"),
    Rename(r"^post_layernorm\.", "norm."),
    Rename(r"^head\.probe$", "attn_pool.latent"),
    Rename(r"^head\.attention\.(out_)?", "attn_pool."),
    Rename(r"^head\.layernorm\.", "attn_pool.norm."),
    Rename(r"^head\.mlp\.", "attn_pool.mlp."),
    *vit.BLOCK_NAMES,
)
SIGLIP_BASE = EncoderEntry(
    functools.partial(SiglipImage, depths=(12,)),
    SiglipImage.last_layer,
    "blocks.11/norm1",
    mean=(0.5, 0.5, 0.5),
    std=(0.5, 0.5, 0.5),
    smallest_image=16,
    patch=16,
    weights="google/siglip-base-patch16-224",
    one_by_one=True,
    renames=_NAMES,
    adapt=_adapt,
    fields_from=vit.fields_from,
)
