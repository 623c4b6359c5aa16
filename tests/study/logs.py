"""Event logs written out for the analysis, with no server."""

from cbm_jax.study.analysis import Analysis
from cbm_jax.study.definition import Study
from cbm_jax.study.records import tidy

# The model is right about sample 0, and wrong about sample 1, where it misses the second concept.
MATERIALS = {
    "concepts": ["c", "d"],
    "classes": ["x", "y", "z"],
    "rounds": [{"rows": [0]}, {"rows": [1]}],
    "truths": {"0": [0, [1, 0]], "1": [1, [1, 1]]},
    "advisers": {"m": {"concepts": {"0": [0.8, 0.2], "1": [0.8, 0.2]}}},
}


def study_of(design="labelling", groups=(("A", "m", "concepts"), ("B", "m", "concepts")), **rest):
    keys = ("name", "model", "interface")
    groups = [dict(zip(keys, group, strict=True)) for group in groups]
    return Study("T", design, {group["model"]: {"run": "."} for group in groups}, groups, **rest)


def person(code, group, *samples, domain=1, stage="thanks", first="x", move=0, more=()):
    """A sample is its row, the answer or None, and edits: (concept, before, after, suggestion)."""
    events = [{"step": None, "kind": "demographics", "domain": domain, "computing": 1}]
    for step, (row, answer, *edits) in enumerate(samples):
        names = ("concept", "before", "after", "suggestion", "reset", "unseen")
        own = [
            {"kind": "shown", "round": step, "move": move, "sample": row, "suggestion": first},
            *(
                {"kind": "intervention", "reset": False, **dict(zip(names, edit, strict=False))}
                for edit in edits
            ),
        ]
        if answer:
            used = "concepts" if edits else "neither"
            own.append({"kind": "answer", "answer": answer, "influence": used})
        events += [{"step": step, **event} for event in own]
    events += [{"step": None, **event} for event in more]
    return {"participant": code, "group": group, "stage": stage}, [
        {"participant": code, "time": f"2025-01-01T{i // 60:02}:{i % 60:02}:00+00:00", **event}
        for i, event in enumerate(events if group else ())
    ]


def analysed(*people, tolerance=0.1, study=None, materials=MATERIALS):
    study, events = study or study_of(), [event for _, own in people for event in own]
    records = tidy(study, materials, [one for one, _ in people], events, tolerance)
    return records, Analysis(study, records).tables()
