"""The report's tables, as plain values for its template."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from cbm_jax.auditing.resampling import DRAWS
from cbm_jax.metrics.bootstrap import resample_weights
from cbm_jax.metrics.contributions import concept_contributions
from cbm_jax.registry import TASKS
from cbm_jax.reporting.summary import Panel, Summary
from cbm_jax.runs.details import Marks, Relevance, TaskPredictions, Training
from cbm_jax.verdict import Interval
from data_pipelines.dataset import SPLITS
from data_pipelines.errors import listing
from data_pipelines.tasks import REGRESSION

_MOST_CONTRIBUTORS, _MANY_IMAGES = 5, 500


def measures(summary: Summary, *, headline: bool) -> dict[str, list[Mapping[str, object]]]:
    """Rows by section: the main measures, or else all the rest and every variant."""
    found = {
        key[:2]: None
        for card in summary.cards
        for key in card.scores.metrics
        if key.split == "test"
    }
    sections: dict[str, list[Mapping[str, object]]] = {}
    for metric, term in summary.terms.items():
        for variant in (variant for name, variant in found if name == metric):
            main = variant in (summary.groups[0].main_variant(metric), *term.headline_variants)
            if headline != (term.headline and main):
                continue
            panels = []
            for panel in summary.panels:
                chance = panel.lead.chance(metric, variant)
                panels.append((chance, [group.spread(metric, variant) for group in panel.groups]))
            row = {"metric": metric, "variant": variant, "term": term, "panels": panels}
            sections.setdefault(term.section, []).append(row)
    return sections


def concepts(summary: Summary, panel: Panel) -> dict[str, object]:
    """Each concept's measures in the leading models."""
    lead, columns = panel.lead, dict[str, Iterable[float]]()
    for metric, term in summary.terms.items():
        if term.by_concept and (spreads := lead.by_concept(metric, lead.main_variant(metric))):
            columns[term.title] = [spread.mean for spread in spreads]
    if columns and (prevalence := lead.prevalence) is not None:
        columns = {"Present in": prevalence, **columns}
    rows = zip(panel.data.concept_names, *columns.values(), strict=True) if columns else ()
    return {"titles": list(columns), "rows": list(rows)}


def contributions(panel: Panel) -> list[dict[str, object]]:
    """For each class, the concepts that most decided it in the first seed of the leading models."""
    first = panel.lead.cards[0].scores
    relevance, task = first.detail(Relevance), first.detail(TaskPredictions)
    if not (relevance and task and panel.lead.learned_concepts):
        return []
    classes, names = panel.data.class_names, panel.data.concept_names
    predicted = TASKS[panel.data.task].explained(task.predicted_task)
    if panel.data.task == REGRESSION:
        predicted = task.predicted_task[:, 0] > panel.data.label_scale[0]
        classes = (f"low {classes[0]}", f"high {classes[0]}")
    weights = resample_weights(len(predicted), groups=task.groups, draws=DRAWS)
    found = concept_contributions(
        relevance.task_relevance[""], predicted, num_classes=len(classes), weights=weights
    )
    return [
        {
            "name": classes[c],
            "count": found.count[c],
            "concepts": [
                (names[j], Interval(*(x[c, j] for x in (found.by_class, found.low, found.high))))
                for j in np.argsort(-np.abs(found.by_class[c]), kind="stable")[:_MOST_CONTRIBUTORS]
                if abs(found.by_class[c, j]) >= 0.01
            ],
        }
        for c in np.flatnonzero(found.count)
    ]


def _marks(panel: Panel) -> list[str]:
    said = []
    for group in panel.encoders:
        if (images := group.mean(Marks, lambda own: own.images)) is not None:
            counts = (f"{n:.0f} {split}" for split, n in zip(SPLITS, images, strict=True) if n)
            everything = images[:-1].sum() == 0 and images[-1] >= _MANY_IMAGES
            said += [f"Regions were scored on {' and '.join(counts)} images."] * (not everything)
    same = panel.lead.mean(Marks, lambda own: own.same)
    if same is not None and (same > 0).any():
        names = listing(np.array(panel.data.concept_names)[same > 0], most=4)
        said.append(
            f"The regions of {names} are all but the same, so they cannot tell these concepts "
            "apart. Mark each concept's own place, or give that region as the whole object's."
        )
    return [f"{panel.title}: {words}" for words in said]


def choices(summary: Summary) -> list[dict[str, object]]:
    """Every setting that was tried, with its validation scores and whether it was chosen."""
    return [
        {
            "title": f"{panel.title}: {group.title}",
            "settings": [group.cards[0].identity[name] for name in summary.swept],
            "scores": [group.spread(metric, split="val") for metric in summary.choosing],
            "chosen": group is best,
        }
        for panel in (summary.panels if summary.swept else ())
        if (first := panel.lead.cards[0].identity)["scored_on"] == first["predictor_dataset"]
        for best, tried in zip(panel.groups, panel.candidates, strict=True)
        for group in tried
    ]


def collapsed_seeds(panel: Panel) -> list[str]:
    """A model that gives every image one class has failed to train, and drags its mean down."""
    said = []
    for group in panel.groups if panel.data.has_classes else ():
        for card in group.cards:
            found = card.scores.detail(TaskPredictions)
            guesses = np.unique(found.predicted_task.argmax(1)) if found else np.zeros(0, int)
            if found and len(guesses) == 1 and len(np.unique(found.labels)) > 1:
                seed, name = card.identity["seed"], panel.data.class_names[guesses[0]]
                said.append(
                    f"{panel.title}: seed {seed} of {group.title} gives every test image the "
                    f"class {name!r}. It counts in the means."
                )
    return said


def cautions(summary: Summary) -> list[str]:
    """What was skipped, dropped, assumed or stopped."""
    notes = []
    for panel in summary.panels:
        notes += collapsed_seeds(panel) + _marks(panel)
        for card in (card for tried in panel.candidates for group in tried for card in group.cards):
            who = card.identity
            notes += [
                f"{panel.title}: {what} skipped: {why.rstrip('.')}."
                for what, why in card.scores.skipped.items()
            ]
            notes += [
                f"{who['dataset']}: member {who['member']} (seed {who['seed']}) of the "
                f"{name} stage diverged and was stopped."
                for name, stage in (card.scores.detail(Training) or Training({})).stages.items()
                if stage["diverged"]
            ]
        notes += [f"{panel.data.name}: {note}" for note in panel.data.notes]
        if dropped := len(panel.data.dropped):
            notes.append(
                f"{panel.data.name}: {dropped} unreadable images were skipped; "
                "config.json lists them."
            )
    return list(dict.fromkeys(notes))
