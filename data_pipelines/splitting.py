"""Seeded, stratified splits that keep groups together."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import numpy as np

from data_pipelines.errors import InputError, listing
from data_pipelines.options import Options

SPLITS = ("train", "val", "test")
SHARES = {"train": 0.7, "val": 0.1, "test": 0.2}


def group_numbers(groups: np.ndarray) -> np.ndarray:
    """What `Split.extras["group"]` holds: a number for each group, from 0."""
    return np.unique(groups, return_inverse=True)[1].astype(np.int64)


def rarest_concepts(concepts: np.ndarray) -> np.ndarray:
    """Each row's rarest concept, or -1. Without classes, these are what a split keeps in step."""
    present = concepts == 1
    counts = np.where(present, present.sum(0), np.inf)
    return np.where(present.any(1), counts.argmin(1), -1)


def shuffled_groups(
    labels: np.ndarray, groups: np.ndarray | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lines the groups up by class, and at random within one. A group has its first row's class.

    Returns each sample's place in that line, and the class and size of the group at each place.
    """
    members = np.arange(len(labels)) if groups is None else groups
    _, first, group_of, sizes = np.unique(
        members, return_index=True, return_inverse=True, return_counts=True
    )
    order = rng.permutation(len(first))
    order = order[np.argsort(labels[first][order], kind="stable")]
    return np.argsort(order)[group_of], labels[first][order], sizes[order]


def deal(classes: np.ndarray, weights: np.ndarray, shares: Mapping[str, float]) -> np.ndarray:
    """Gives each item in turn to the split that is furthest behind its share.

    Every class starts in the first split, and no split is left empty if there are items enough.
    """
    wanted, dealt = np.array(list(shares.values())), np.zeros(len(shares))
    chosen = np.zeros(len(classes), int)
    for i, weight in enumerate(weights):
        if len(classes) - i <= np.sum(dealt == 0):
            chosen[i] = np.argmin(dealt)
        elif i and classes[i] == classes[i - 1]:
            chosen[i] = np.argmax(wanted * (dealt.sum() + weight) - dealt)
        dealt[chosen[i]] += weight
    return np.array(list(shares), "U5")[chosen]


def stratified_split(
    labels: np.ndarray,
    groups: np.ndarray | None,
    shares: Mapping[str, float],
    seed: int,
    by_size: bool = False,
) -> np.ndarray:
    """Names a split for each sample. A group's size changes its chances only if `by_size`."""
    rng = np.random.default_rng(seed)
    group_of, classes, sizes = shuffled_groups(labels, groups, rng)
    splits = deal(classes, sizes if by_size else np.ones(len(classes)), shares)
    if not by_size and sizes.min() < sizes.max():
        # The splits alternate evenly. Laid along a class's groups by size, from a random start,
        # they give every group the same chances, and every split its share of large and small.
        for places in np.split(np.arange(len(classes)), np.flatnonzero(np.diff(classes)) + 1):
            in_order = places[np.argsort(sizes[places], kind="stable")]
            splits[in_order] = np.roll(splits[places], rng.integers(len(places)))
    return splits[group_of]


def assign_splits(
    where: object,
    labels: np.ndarray,
    given: np.ndarray | None,
    groups: np.ndarray | None,
    options: Options,
) -> tuple[np.ndarray, list[str]]:
    """Checks and completes the user's split, or makes one. Also returns notes on what it did."""
    seed = options.data_seed
    split = functools.partial(stratified_split, by_size=options.large_groups_train)
    if not options.makes_splits and (given is None or set(map(str, given)) == {"train"}):
        raise InputError(
            f"{where} does not say which images are new to the model. Add a column called split, "
            "with test for those, and train for any that the model learned from."
        )
    if given is None:
        return split(labels, groups, SHARES, seed), []
    if unknown := sorted(set(map(str, given)) - set(SPLITS)):
        raise InputError(f"{where}: splits are train, val and test, got {listing(unknown)}.")
    splits = np.array(given, "U5")
    if groups is not None:
        names, counts = np.unique(
            np.concatenate([np.unique(groups[splits == name]) for name in SPLITS]),
            return_counts=True,
        )
        if (counts > 1).any():
            raise InputError(
                f"{where}: these groups lie in more than one split: {listing(names[counts > 1])}."
            )

    notes = []
    if "test" not in splits and "val" in splits:
        splits[splits == "val"] = "test"
        notes.append("There is no test split, so the given val split serves as one.")
    missing = [name for name in SPLITS if name not in splits]
    if missing and "train" in splits and options.makes_splits:
        train = splits == "train"
        total = sum(SHARES[name] for name in ("train", *missing))
        shares = {name: SHARES[name] / total for name in ("train", *missing)}
        among = None if groups is None else groups[train]
        splits[train] = split(labels[train], among, shares, seed)
        if empty := [name for name in missing if name not in splits]:
            raise InputError(f"{where}: too few samples are left for a {empty[0]} split.")
        notes.append(f"Part of the train split was set aside for {' and '.join(missing)}.")
    return splits, notes


def split_sizes(count: int) -> dict[str, int]:
    """How many of `count` generated samples each split gets."""
    held_out = {name: max(1, round(count * SHARES[name])) for name in ("val", "test")}
    return {"train": count - sum(held_out.values()), **held_out}
