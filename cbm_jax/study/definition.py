"""A study file, read and checked."""

from __future__ import annotations

import dataclasses
import functools
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, NotRequired

import pydantic
from pydantic import Field, StrictInt
from pydantic_core import ErrorDetails
from typing_extensions import TypedDict  # Pydantic needs this one before Python 3.12.

from cbm_jax.registry import METHODS
from cbm_jax.study import wording
from data_pipelines.errors import InputError, suggestion
from data_pipelines.splitting import SPLITS

DESIGNS = ("labelling", "blackjack")
INTERFACES = ("suggestion", "three_concepts", "concepts", "maps")
WITH_CONTROLS = ("concepts", "maps")
_PROBLEMS = {
    "missing": "is missing",
    "string_type": "must be text in quotes",
    "string_too_short": "must not be empty",
    "string_pattern_mismatch": "must start with https:// or http://",
    "int_type": "must be a whole number",
    "list_type": "must be a list",
    "dict_type": "must be a table",
    "greater_than_equal": "must be at least {ge}",
    "too_short": "must list at least {min_length}",
    "too_long": "must list at most {max_length}",
    "value_error": "{error}",
}


def _known(known: Collection[str], value: str, lead: str = "") -> str:
    if value not in known:
        raise InputError(f"{lead}cannot be {value!r}. {suggestion(value, known)}")
    return value


def _among(known: Collection[str]) -> pydantic.AfterValidator:
    return pydantic.AfterValidator(functools.partial(_known, known))


_Text = Annotated[str, Field(min_length=1)]
_Count = Annotated[StrictInt, Field(ge=0)]
_Names = Annotated[list[str], Field(min_length=1)]
_Questionnaire = Annotated[str, _among(wording.QUESTIONNAIRES)]


@pydantic.with_config(pydantic.ConfigDict(extra="allow"))  # The columns that pick one model.
class _ModelTable(TypedDict):
    run: _Text


class GroupTable(TypedDict):
    name: _Text
    model: str
    interface: Annotated[str, _among(INTERFACES)]


class ImageTable(TypedDict):
    path: _Text
    label: str
    concepts: NotRequired[dict[str, object]]


class _RecruitmentTable(TypedDict, total=False):
    id_parameter: _Text
    completion_code: _Text
    return_url: Annotated[str, Field(pattern="^https?://")]


class _ContrastTable(TypedDict):
    groups: _Names
    against: _Names


_TABLES = {
    "groups": GroupTable,
    "images": ImageTable,
    "recruitment": _RecruitmentTable,
    "contrasts": _ContrastTable,
}


@dataclasses.dataclass(frozen=True)
class Group:
    name: str
    model: str
    interface: str

    @property
    def can_intervene(self) -> bool:
        return self.interface in WITH_CONTROLS


@pydantic.with_config(pydantic.ConfigDict(extra="forbid"))
@dataclasses.dataclass(frozen=True)
class Study:
    """`docs/studies.md` describes each field."""

    title: _Text
    design: Annotated[str, _among(DESIGNS)]
    models: Annotated[dict[str, _ModelTable], Field(min_length=1)]
    groups: Annotated[list[GroupTable], Field(min_length=1)]
    data: str = ""
    split: Annotated[str, _among(SPLITS)] = "test"
    samples: list[_Count] = dataclasses.field(default_factory=list)
    images: list[ImageTable] = dataclasses.field(default_factory=list)
    games: Annotated[StrictInt, Field(ge=2)] = 15
    prepared_games: StrictInt = 100
    method: Annotated[str, _among(METHODS)] | None = None
    seed: _Count = 0
    questionnaires: list[_Questionnaire] = dataclasses.field(default_factory=lambda: ["scs"])
    items: dict[_Questionnaire, Annotated[list[str], Field(min_length=10, max_length=10)]] = (
        dataclasses.field(default_factory=dict)
    )
    texts: dict[str, str] = dataclasses.field(default_factory=dict)
    class_names: dict[str, str] = dataclasses.field(default_factory=dict)
    concept_names: dict[str, str] = dataclasses.field(default_factory=dict)
    concept_descriptions: dict[str, str] = dataclasses.field(default_factory=dict)
    recruitment: _RecruitmentTable = dataclasses.field(default_factory=_RecruitmentTable)
    contrasts: list[_ContrastTable] = dataclasses.field(default_factory=list)

    def group(self, name: str) -> Group:
        return next(Group(**group) for group in self.groups if group["name"] == name)

    def text(self, name: str) -> str:
        default = (wording.TEXTS | wording.TEXTS_BY_DESIGN[self.design])[name]
        if name == "consent" and "id_parameter" in self.recruitment:
            default += f"\n\n{wording.ID_IS_KEPT}"
        return self.texts.get(name, default)

    def questionnaires_for(self, group: str) -> list[str]:
        """The SCS rates explanations, so a group that sees none is not asked."""
        explained = self.group(group).interface != "suggestion"
        return [name for name in self.questionnaires if explained or name != "scs"]

    def questions(self, name: str) -> list[str]:
        return self.items.get(name, wording.QUESTIONNAIRES[name])

    def design_fields(self) -> dict[str, object]:
        """What must not change once someone has taken part. Wording may."""
        shown = ("data", "split", "samples", "images", "games", "prepared_games", "method", "seed")
        names = ("design", "models", "groups", *shown, "questionnaires")
        return {name: getattr(self, name) for name in names}


def influences(interface: str) -> list[str]:
    """What someone with this interface can say that an answer rested on."""
    unseen = {"none": tuple(wording.INFLUENCES), "suggestion": ("concepts",)}.get(interface, ())
    return [name for name in wording.INFLUENCES if name not in unseen]


def read_study(path: Path) -> Study:
    try:
        fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return _consistent(pydantic.TypeAdapter(Study).validate_python(fields))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except pydantic.ValidationError as error:
        # A misspelt key is also a missing one, and the spelling is the cause.
        first = min(error.errors(), key=lambda problem: problem["type"] == "missing")
        raise InputError(f"{path}: {_in_words(first)}") from error
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error


def _in_words(problem: ErrorDetails) -> str:
    """Such as "interface in entry 2 of groups is missing."."""
    keys, place = [key for key in problem["loc"] if key != "[key]"], ""
    for at, key in enumerate(keys):
        if isinstance(key, int):
            place = f" in entry {key + 1} of {'.'.join(map(str, keys[:at]))}"
            keys = [key for key in keys[at + 1 :] if isinstance(key, str)]
            break
    place = (".".join(map(str, keys)) + place).removeprefix(" in ")
    if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        known = _TABLES.get(str(problem["loc"][0]), Study).__annotations__
        return f"There is no setting {place}. {suggestion(str(keys[-1]), known)}"
    words = _PROBLEMS.get(problem["type"], "is wrong: {msg}")
    words = words.format(msg=problem["msg"], **problem.get("ctx", {}))
    return f"{place} {words}{'.' * (words[-1] not in '.?')}"


def _distinct(what: str, values: list[str]) -> None:
    for value in values:
        if values.count(value) > 1:
            raise InputError(f"{what} must not list {value!r} twice.")


def _consistent(study: Study) -> Study:
    """The rules that tie one key to another."""
    names = [group["name"] for group in study.groups]
    _distinct("groups", names)
    for group in study.groups:
        _known(study.models, group["model"], f"The model of the group {group['name']!r} ")
    for contrast in study.contrasts:
        _distinct("A contrast", sides := [*contrast["groups"], *contrast["against"]])
        for name in sides:
            _known(names, name, "A group in contrasts ")
    for name in study.texts:
        _known(wording.TEXTS | wording.TEXTS_BY_DESIGN[study.design], name, "A key of texts ")
    if study.games > study.prepared_games:
        raise InputError("games must be at most prepared_games.")
    if study.design != "labelling":
        if study.images:
            raise InputError("images is for the labelling design.")
    elif shown := [*map(str, study.samples), *(image["path"] for image in study.images)]:
        _distinct("samples and images", shown)
    else:
        raise InputError(
            f"samples must list rows of the {study.split} split, or images some files."
        )
    return study
