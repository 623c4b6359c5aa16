"""SigLIP's text tower, and both towers together, from a repository in transformers' layout."""

from __future__ import annotations

import dataclasses
import functools
import json
import string
from collections.abc import Callable, Mapping, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from cbm_jax.config.hub import repository_file
from cbm_jax.encoders.checkpoints import StateDict, read_state_dict, under
from cbm_jax.encoders.entry import Rename
from cbm_jax.encoders.siglip import SIGLIP_BASE
from cbm_jax.encoders.transformer import SMALL_NORMAL, Block, layer_norm, linear
from cbm_jax.encoders.vit import BLOCK_NAMES, join_projections
from cbm_jax.encoders.weights import find_network, respelled, to_variables, variable_shapes
from cbm_jax.ops.compiling import usual_precision
from cbm_jax.ops.types import PyTree
from data_pipelines.errors import InputError, import_extra
from data_pipelines.files import read_json
from data_pipelines.progress import progress_bar

Tokenize = Callable[[str], list[int]]
_BATCH = 8
# What a config.json leaves out is as in the base model.
_BASE = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "image_size": 224,
    "patch_size": 16,
    "vocab_size": 32_000,
    "max_position_embeddings": 64,
}
_NAMES = (Rename(r"^embeddings\.(token|position)_embedding\.weight$", r"\1s"), *BLOCK_NAMES)


class SiglipText(nn.Module):
    """Reads padded tokens with no mask, as it was trained, and keeps the last position."""

    width: int
    depth: int
    heads: int
    vocabulary: int

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        x = jnp.asarray(self.param("tokens", SMALL_NORMAL, (self.vocabulary, self.width)))[tokens]
        x += self.param("positions", SMALL_NORMAL, x.shape[1:])[None]
        for index in range(self.depth):
            only = slice(-1 if index == self.depth - 1 else 0, None)
            x = Block(self.heads, tanh_gelu=True, name=f"blocks.{index}")(x, only)
        return linear(self.width, name="head")(layer_norm(x[:, 0], "final_layer_norm"))


@dataclasses.dataclass(frozen=True, eq=False)
class Siglip:
    """Embeds images and texts as unit vectors. A pair's logit is `scale` x cosine + `bias`."""

    image_size: int
    scale: float
    bias: float
    _image_tower: jax.tree_util.Partial
    _text_tower: jax.tree_util.Partial
    tokenize: Tokenize

    @classmethod
    def load(cls, repository: str) -> Siglip:
        """`repository` is a name on Hugging Face, or a folder from `save_pretrained`."""
        config = read_json(repository_file(repository, "config.json"))
        if config.get("model_type") != "siglip":
            raise InputError(f"{repository} is not a SigLIP model in transformers' layout.")
        vision, text = (_BASE | config.get(f"{tower}_config", {}) for tower in ("vision", "text"))
        tokenizer = _tokenizer(repository, text["max_position_embeddings"])
        tensors, _ = read_state_dict(repository)
        towers = _image_tower(tensors, vision, repository), _text_tower(tensors, text, repository)
        scale, bias = (float(tensors[f"logit_{name}"].item()) for name in ("scale", "bias"))
        return cls(vision["image_size"], float(np.exp(scale)), bias, *towers, tokenizer)

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        tokens = np.array([self.tokenize(text) for text in texts], np.int32)
        return _embed(self._text_tower, tokens, "Reading phrases")

    def embed_images(self, images: np.ndarray, title: str = "Reading images") -> np.ndarray:
        """`images` are uint8 and NHWC. Those of another size are stretched to the model's."""
        return _embed(self._image_tower, images, title)


def _tokenizer(repository: str, length: int) -> Tokenize:
    library = import_extra("tokenizers", "text", "Reading phrases")
    saved, options = (
        read_json(repository_file(repository, f"{name}.json"))
        for name in ("tokenizer", "tokenizer_config")
    )
    tokenizer = library.Tokenizer.from_str(
        json.dumps(saved | {"padding": None, "truncation": None})
    )
    if hasattr(tokenizer, "compile"):  # From version 1, which transformers does not yet allow.
        tokenizer = tokenizer.compile()
    pad = tokenizer.token_to_id(options.get("pad_token", "</s>"))
    # This tokenizer was trained without any punctuation, but its tokenizer.json lets some through.
    unwanted = string.punctuation if options.get("tokenizer_class") == "SiglipTokenizer" else ""

    def tokenize(text: str) -> list[int]:
        cased = text.lower() if options.get("do_lower_case") else text
        tokens = tokenizer.encode(cased.translate(str.maketrans("", "", unwanted))).ids
        if len(tokens) > length:
            raise InputError(f"SigLIP reads {length} tokens, and {text!r} has {len(tokens)}.")
        return [*tokens, *[pad] * (length - len(tokens))]

    return tokenize


def _image_tower(
    tensors: StateDict, config: Mapping[str, int], source: str
) -> jax.tree_util.Partial:
    module = functools.partial(
        SIGLIP_BASE.module,
        depths=(config["num_hidden_layers"],),
        width=config["hidden_size"],
        heads=config["num_attention_heads"],
        patch=config["patch_size"],
    )
    entry, size = dataclasses.replace(SIGLIP_BASE, module=module), (config["image_size"],) * 2
    tower, tensors = entry.build(0), find_network(tensors, entry, source, image_size=size)

    def apply(variables: PyTree, images: jax.Array) -> PyTree:
        x = jax.image.resize(images / 255, (len(images), *size, 3), "cubic").clip(0, 1)
        return tower.apply(variables, (x - np.array([[[entry.mean]]])) / np.array([[[entry.std]]]))

    variables = to_variables(tensors, variable_shapes(tower, size), source)
    return jax.tree_util.Partial(apply, jax.device_put(variables))


def _text_tower(
    tensors: StateDict, config: Mapping[str, int], source: str
) -> jax.tree_util.Partial:
    sizes = "hidden_size", "num_hidden_layers", "num_attention_heads", "vocab_size"
    tower = SiglipText(*(config[name] for name in sizes))
    tokens = np.zeros((1, config["max_position_embeddings"]), np.int32)
    tensors = join_projections(respelled(under(tensors, "text_model."), _NAMES))
    variables = to_variables(tensors, jax.eval_shape(tower.init, jax.random.key(0), tokens), source)
    return jax.tree_util.Partial(tower.apply, jax.device_put(variables))


@jax.jit
@usual_precision()
def _unit_vectors(tower: jax.tree_util.Partial, inputs: jax.Array) -> jax.Array:
    vectors = tower(inputs)
    return vectors / jnp.linalg.norm(vectors, axis=1, keepdims=True)


def _embed(tower: jax.tree_util.Partial, inputs: np.ndarray, title: str) -> np.ndarray:
    parts = []
    with progress_bar(title, len(inputs)) as bar:
        for start in range(0, len(inputs), _BATCH):
            batch = inputs[start : start + _BATCH]
            padded = np.resize(batch, (_BATCH, *batch.shape[1:]))  # One shape compiles once.
            parts.append(np.asarray(_unit_vectors(tower, padded))[: len(batch)])
            bar.update(len(batch))
    return np.concatenate(parts)
