"""One table for each kind of part that a flag can name. A new built-in part is one line here.

A line says where the part is. It is imported on first use, so that listing names needs no JAX.
"""

from __future__ import annotations

import pkgutil
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from data_pipelines.errors import InputError, suggestion

if TYPE_CHECKING:
    from cbm_jax.attribution.methods import Method
    from cbm_jax.auditing.measure import Measure
    from cbm_jax.core.bottlenecks import Bottleneck
    from cbm_jax.core.concept_type import ConceptType
    from cbm_jax.core.task import TaskType
    from cbm_jax.encoders.backbone import Head
    from cbm_jax.encoders.entry import EncoderEntry
    from cbm_jax.metrics.policies import Policy
    from cbm_jax.models.predictors import PredictorEntry
    from cbm_jax.repair.base import Repair
    from cbm_jax.verdict.rule import Rule

T = TypeVar("T")


def name_of(part: object) -> str:
    """What results and files call an object that was passed in place of a name."""
    given = getattr(part, "name", None) or getattr(part, "__name__", None) or type(part).__name__
    return re.sub(r"\W+", "_", str(given)).strip("_")


class Table(Mapping[str, T]):
    def __init__(self, kind: str, package: str, /, **places: str) -> None:
        self.kind, self._package, self._places = kind, package, places

    def __getitem__(self, name: str) -> T:
        if name not in self:
            raise InputError(f"There is no {self.kind} {name!r}. {suggestion(str(name), self)}")
        return pkgutil.resolve_name(f"{self._package}.{self._places[name]}")

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._places

    def get(self, name: object, default: Any = None) -> T | Any:
        return self[str(name)] if name in self else default

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def named(self, parts: Iterable[str | T]) -> dict[str, T]:
        """Names and objects, as one dictionary of objects."""
        return dict((p, self[p]) if isinstance(p, str) else (name_of(p), p) for p in parts)

    def admitted(self, part: object) -> object:
        """An object as a setting: the name of the built-in part that it equals, or else itself."""
        name = name_of(part)
        for known in (name, name.lower()):
            if known in self and self[known] == part:
                return known
        if name in self:
            raise InputError(f"A built-in {self.kind} is called {name}. Give yours another name.")
        return part


BOTTLENECKS: Table[Bottleneck] = Table(
    "bottleneck",
    "cbm_jax.core",
    sigmoid="bottlenecks:SIGMOID",
    logit="bottlenecks:LOGIT",
    hard="bottlenecks:HARD",
    hybrid="hybrid:HYBRID",
    embedding="embedding:EMBEDDING",
)

PREDICTORS: Table[PredictorEntry] = Table(
    "predictor",
    "cbm_jax.models",
    mlp="predictors:MLP",
    linear="predictors:LINEAR",
    sparse="predictors:SPARSE",
)

CONCEPT_TYPES: Table[ConceptType] = Table(
    "concept type",
    "cbm_jax.core",
    yes_no="yes_no:YES_NO",
    categorical="categorical:CATEGORICAL",
    continuous="continuous:CONTINUOUS",
)
TASKS: Table[TaskType] = Table(
    "task",
    "cbm_jax.core",
    **{"class": "task:CLASS"},
    regression="regression:REGRESSION",
    multilabel="multilabel:MULTILABEL",
)
RULES: Table[Rule] = Table(
    "verdict rule",
    "cbm_jax.verdict",
    learned="learned:LEARNED",
    own_region="own_region:OWN_REGION",
    mapped="mapped:MAPPED",
    partners="partners:PARTNERS",
    within_class="within_class:WITHIN_CLASS",
    background="background:BACKGROUND",
    fixed_place="fixed_place:FIXED_PLACE",
)
REPAIRS: Table[Repair] = Table(
    "repair",
    "cbm_jax.repair",
    none="base:NONE",
    auto="auto:AUTO",
    refit="refit:REFIT",
    erase="erase:ERASE",
    paste="paste:PASTE",
    guide="guide:GUIDE",
    reweight="reweight:REWEIGHT",
)

MEASURES: Table[Measure] = Table(
    "measure",
    "cbm_jax.auditing.measures",
    accuracy="accuracy:ACCURACY",
    shortcuts="shortcuts:SHORTCUTS",
    random_concepts="predictor:RANDOM_CONCEPTS",
    saliency="saliency:SALIENCY",
    evidence="evidence:EVIDENCE",
    removal="removal:REMOVAL",
    ois="leakage:OIS",
    nis="leakage:NIS",
    information="leakage:INFORMATION",
    interventions="interventions:INTERVENTIONS",
    sparsity="predictor:SPARSITY",
)

ENCODERS: Table[EncoderEntry] = Table(
    "encoder",
    "cbm_jax.encoders",
    compact="compact:COMPACT",
    convnet="convnet:CONVNET",
    vgg11_bn="vgg:VGG11_BN",
    vgg11_bn_pooled="vgg:VGG11_BN_POOLED",
    vgg16_bn="vgg:VGG16_BN",
    densenet121="densenet:DENSENET121",
    resnet18="resnet:RESNET18",
    resnet50="resnet:RESNET50",
    convnext_tiny="convnext:CONVNEXT_TINY",
    convnext_small="convnext:CONVNEXT_SMALL",
    vit_small="vit:VIT_SMALL",
    vit_base="vit:VIT_BASE",
    dinov2_small="dinov2:DINOV2_SMALL",
    dinov2_base="dinov2:DINOV2_BASE",
    siglip_base="siglip:SIGLIP_BASE",
    linear="vectors:LINEAR",
    mlp="vectors:MLP",
    patch_features="vectors:PATCH_FEATURES",
)

HEADS: Table[Head] = Table(
    "head",
    "cbm_jax.encoders",
    auto="patch_head:AUTO",
    patches="patch_head:PATCHES",
    pooled="backbone:POOLED",
)
METHODS: Table[Method] = Table(
    "attribution method",
    "cbm_jax.attribution",
    patches="methods:PATCHES",
    thesis="methods:THESIS",
    lrp0="methods:LRP0",
    z_plus="methods:Z_PLUS",
    gradient="methods:GRADIENT",
    integrated_gradients="methods:INTEGRATED_GRADIENTS",
    smoothgrad="methods:SMOOTHGRAD",
    smoothgrad_squared="methods:SMOOTHGRAD_SQUARED",
    smoothgrad_ig="methods:SMOOTHGRAD_IG",
    smoothgrad_squared_ig="methods:SMOOTHGRAD_SQUARED_IG",
    guided_backprop="methods:GUIDED_BACKPROP",
    grad_cam="methods:GRAD_CAM",
    guided_grad_cam="methods:GUIDED_GRAD_CAM",
    occlusion="methods:OCCLUSION",
)

POLICIES: Table[Policy] = Table(
    "intervention policy",
    "cbm_jax.metrics",
    random="policies:random",
    uncertainty="policies:uncertainty",
    expected_change="policies:expected_change",
    error="policies:error",
)
