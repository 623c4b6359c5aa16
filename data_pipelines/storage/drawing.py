"""Drawing and decoding on every core."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import joblib

from data_pipelines.description import Description
from data_pipelines.errors import InputError
from data_pipelines.examples import Example, Picture, Recipe
from data_pipelines.progress import progress_bar

T = TypeVar("T")
U = TypeVar("U")
_PIXELS_PER_TASK = 1_000_000


def _apply(function: Callable[[T], U], items: Sequence[T]) -> list[U]:
    return list(map(function, items))


def in_parallel(
    function: Callable[[T], U], items: Sequence[T], title: str, size: tuple[int, int]
) -> Iterator[U]:
    """Maps in order, holding only a few tasks' results, each an image of `size`, at a time."""
    step = max(8, _PIXELS_PER_TASK // math.prod(size))
    starts = range(0, len(items), step)
    workers = min(joblib.cpu_count(), max(1, len(starts) // 4))
    task = joblib.delayed(_apply)
    with (
        # Idle workers would hold memory, and delay a parent process's exit, for five minutes.
        joblib.Parallel(workers, idle_worker_timeout=10) as pool,
        progress_bar(title, len(items)) as bar,
    ):
        for first in range(0, len(starts), 8 * workers):
            batches = (items[i : i + step] for i in starts[first : first + 8 * workers])
            for results in pool(task(function, batch) for batch in batches):
                bar.update(len(results))
                yield from results


def _draw(description: Description, recipe: Recipe) -> Picture | str:
    try:
        return recipe.draw(description)
    except InputError as error:
        return str(error)


def draw_all(examples: Sequence[Example], description: Description) -> Iterator[Picture | str]:
    """Each example's picture, or what is wrong with its files."""
    draw, recipes = functools.partial(_draw, description), [e.recipe for e in examples]
    return in_parallel(draw, recipes, f"Preparing {description.name}", description.image_size)
