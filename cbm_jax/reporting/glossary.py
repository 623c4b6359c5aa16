"""What each measure means, in words for someone who has not read the thesis."""

from __future__ import annotations

from typing import NamedTuple


class Term(NamedTuple):
    section: str
    title: str
    meaning: str
    ideal: str
    chance: float | None = None  # Where it does not depend on the data.
    headline: bool = True


_RIGHT, _WHERE, _LEAKS, _FIX = (
    "Is it right?",
    "Where does it look?",
    "Do concepts leak?",
    "Can it be corrected?",
)

TERMS = {
    "task_accuracy": Term(_RIGHT, "Label correct", "Share of images given the right class.", "1"),
    "concept_exact_match": Term(
        _RIGHT, "All concepts correct", "Share of images with every concept right.", "1"
    ),
    "concept_accuracy": Term(
        _RIGHT,
        "Concept accuracy",
        "Over all concepts and images. It flatters when most concepts are absent.",
        "1",
    ),
    "concept_auc": Term(
        _RIGHT, "Concept AUC", "How well scores rank present above absent.", "1", 0.5
    ),
    "relevance_share_positive": Term(
        _WHERE,
        "Evidence on own region",
        "Of the evidence for a concept that lies on any concept's region, the share on its own.",
        "1",
    ),
    "relevance_share_negative": Term(
        _WHERE,
        "Counter-evidence on own region",
        "The same share, for evidence against it.",
        "",
        headline=False,
    ),
    "pointing_hit_rate": Term(
        _WHERE, "Peak on own region", "How often the strongest pixel is in the region.", "1"
    ),
    "pointing_distance": Term(
        _WHERE,
        "Distance of the peak",
        "Pixels from the strongest pixel to the concept's point.",
        "low",
        headline=False,
    ),
    "removal_own": Term(
        _WHERE,
        "Gone when blacked out",
        "How often a concept is no longer reported once its own region is painted black.",
        "1",
    ),
    "removal_other": Term(
        _WHERE,
        "Lost with another concept",
        "How often a concept is lost when another concept's region is painted black.",
        "0",
    ),
    "isolation_own": Term(
        _WHERE,
        "Lost when alone",
        "How often a concept is lost when every region but its own is black.",
        "0",
        headline=False,
    ),
    "isolation_other": Term(
        _WHERE,
        "Gone when another is alone",
        "How often the other concepts are then gone.",
        "1",
        headline=False,
    ),
    **{
        f"{kind}_{part}_mse": Term(
            _WHERE,
            f"{kind.capitalize()} error, {part}",
            "Mean squared distance of those cells from the ideal.",
            "0",
            headline=False,
        )
        for kind in ("removal", "isolation")
        for part in ("own", "other")
    },
    "ois": Term(
        _LEAKS,
        "Oracle impurity",
        "How much more, or less, a predicted concept tells of the others than the true one does.",
        "0",
    ),
    "ois_floor": Term(
        _LEAKS, "Floor of oracle impurity", "What the true concepts score.", "", headline=False
    ),
    "nis": Term(
        _LEAKS,
        "Niche impurity",
        "How well a concept can be read from predictions that do not correlate with it.",
        "0.475",
        0.475,
    ),
    "ctl": Term(
        _LEAKS,
        "Concept-task leakage",
        "Extra information about the label in a predicted concept.",
        "0",
    ),
    "icl": Term(
        _LEAKS,
        "Inter-concept leakage",
        "Extra information that predicted concepts hold about each other.",
        "0",
    ),
    "correlation_ssim": Term(
        _LEAKS,
        "Likeness of correlations",
        "SSIM of the true and predicted correlation matrices.",
        "1",
        headline=False,
    ),
    "purity_ssim": Term(
        _LEAKS, "Likeness of purity", "SSIM of the oracle and purity matrices.", "1", headline=False
    ),
    "task_accuracy_intervened": Term(
        _FIX, "Label correct after correction", "With every concept set to the truth.", "1"
    ),
    "task_relevance_iou": Term(
        _FIX,
        "Label rests on true concepts",
        "Overlap of the concepts that speak for the label with those that are present.",
        "1",
    ),
}

METHOD_TITLES = {
    "thesis": "LRP (thesis rules)",
    "lrp0": "LRP-0",
    "z_plus": "LRP z+",
    "gradient": "Gradient",
    "integrated_gradients": "Integrated gradients",
    "smoothgrad": "SmoothGrad",
    "smoothgrad_squared": "SmoothGrad squared",
    "guided_backprop": "Guided backprop",
    "grad_cam": "Grad-CAM",
    "guided_grad_cam": "Guided Grad-CAM",
    "randomised_weights": "Control: random weights",
    "given": "Given maps",
}

MODE_MEANINGS = {
    "independent": "the label is learned from the true concepts",
    "sequential": "the label is learned from the same encoder's predictions",
    "joint": "concepts and label are learned together",
    "standard": "the control: trained on labels alone, so its “concepts” mean nothing",
}
