"""All that is particular to one encoder, so that no other code needs to know its name."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np
from jax.typing import DTypeLike

from cbm_jax.config.families import FAMILIES, described
from cbm_jax.encoders.backbone import Head
from cbm_jax.encoders.checkpoints import StateDict
from cbm_jax.registry import ENCODERS, HEADS
from data_pipelines.errors import InputError, suggestion

Colour = tuple[float, float, float]
Field = bool | int | float | tuple[int, ...]
Fields = dict[str, Field]  # Some of a module's attributes.
Adapt = Callable[[StateDict, nn.Module, tuple[int, int] | None], tuple[StateDict, Fields]]
_SAME = {"global": "pooled", "local": "patches", "pooled": "global", "patches": "local"}


class Rename(NamedTuple):
    """How another library spells some of an encoder's weights, as arguments of `re.sub`."""

    pattern: str
    replacement: str | None  # None leaves out a weight that the encoder has no use for.
    flatten: bool = False  # That library keeps this dense layer as a convolution.


class Configured(NamedTuple):
    mean: tuple[float, ...]
    std: tuple[float, ...]
    fields: tuple[tuple[str, Field], ...]  # Those of the module that are not as usual.


@dataclasses.dataclass(frozen=True, eq=False)
class EncoderEntry:
    """The defaults suit a network with published ImageNet weights.

    Attributes:
      module: Makes the Flax module from `outputs`, `dtype=`, and `head=` if it takes one.
      last_layer: The name of the dense layer that gives the outputs.
      grad_cam_layer: The last feature maps or patch tokens, as `grad_cam`'s `layer=` names them.
      image_size: The side that the published weights were trained at.
      mean: Of each channel for those weights, on pixels from 0 to 1.
      std: Likewise.
      smallest_image: The shortest side that leaves a pixel in the last feature maps.
      patch: The side, in pixels, of a cell of its grid of features.
      heads: For one that is not published, the name of each head of its own, and what a report
        says of it. The first is the default.
      published: Whether there are published weights. Only then is it frozen or imported.
      reads_pixels: False for one that reads vectors.
      weights: The Hugging Face name that it starts from, unless the user gives another.
      learns_cards: Whether it starts from random weights on playing cards, as in the thesis.
      one_by_one: Whether a CPU computes its features fastest an image at a time.
      renames: Other spellings of its weights' names, found in checkpoints.
      adapt: Does what renaming cannot. It fits a file's tensors to the module at an image size, or
        at any size given None. It also returns the attributes under which the module computes
        just as the file's library does.
      fields_from: The module's attributes that a checkpoint's config sets.
      given: Whether its inputs are patch features that were computed elsewhere.
    """

    module: Callable[..., nn.Module]
    last_layer: str
    grad_cam_layer: str
    image_size: int = 224
    mean: Colour = (0.485, 0.456, 0.406)
    std: Colour = (0.229, 0.224, 0.225)
    smallest_image: int = 32
    patch: int = 32
    heads: Mapping[str, str] = dataclasses.field(default_factory=dict)
    published: bool = True
    reads_pixels: bool = True
    weights: str | None = None
    learns_cards: bool = False
    one_by_one: bool = False
    renames: tuple[Rename, ...] = ()
    adapt: Adapt = lambda tensors, module, image_size: (tensors, {})
    fields_from: Callable[[Mapping[str, Any]], Fields] = lambda config: (
        {"depths": tuple(config["depths"])} if "depths" in config else {}
    )
    given: bool = False

    @property
    def is_backbone(self) -> bool:
        """Whether it gives features, which any `Head` can read."""
        return self.published or self.given

    def with_fields(self, fields: Sequence[tuple[str, Any]]) -> EncoderEntry:
        """The entry of this family at the sizes that are `configured`."""
        own, layer = dict(fields), self.grad_cam_layer
        if "depths" in own:
            layer = re.sub(r"(?<=blocks\.)\d+", str(own["depths"][-1] - 1), layer)
        module, patch = functools.partial(self.module, **own), own.get("patch", self.patch)
        return dataclasses.replace(self, module=module, patch=patch, grad_cam_layer=layer)

    def configured(self, weights: str) -> Configured:
        """What the config that is published with these weights says, in place of the defaults."""
        config, usual = described(weights), self.build(0)
        if family := FAMILIES.get(config.get("model_type", "")):
            other = ENCODERS[family].build(0)
            scaled = (getattr(own, "layer_scale", False) for own in (usual, other))
            if not isinstance(usual, type(other)) or len(set(scaled)) > 1:
                raise InputError(
                    f"{weights} is of another family than the encoder. Give it as --encoder."
                )
        mean, std = (
            tuple(map(float, np.broadcast_to(config.get(f"image_{n}", config.get(n, ours)), 3)))
            for n, ours in (("mean", self.mean), ("std", self.std))
        )
        fields = {k: v for k, v in self.fields_from(config).items() if v != getattr(usual, k)}
        return Configured(mean, std, tuple(sorted(fields.items())))

    def build(
        self,
        outputs: int,
        *,
        head: str | Head | None = None,
        dtype: DTypeLike | None = None,
        **fields: object,
    ) -> nn.Module:
        """With `outputs=0`, a published encoder gives its pooled features.

        An encoder that has no choice of heads ignores `head`.
        """
        if self.is_backbone or self.heads:
            fields["head"] = self.head_called(head)
        return self.module(outputs, dtype=dtype, **fields)

    def head_called(self, head: str | Head | None) -> Head | str:
        """A published encoder's `Head`, or the name of another's own."""
        known: Mapping[str, object] = HEADS if self.is_backbone else self.heads
        if not isinstance(head, str | None) and self.is_backbone:
            return head
        name = "pooled" if head is None else head
        name = name if name in known else _SAME.get(str(name), name)
        if name not in known:
            raise InputError(f"This encoder has no head {head!r}. {suggestion(str(head), known)}")
        return HEADS[str(name)] if self.is_backbone else name
