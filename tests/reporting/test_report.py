import numpy as np
import pytest
from scipy import stats

from cbm_jax.reporting.finding import find
from cbm_jax.reporting.summary import Spread, Summary
from cbm_jax.runs.results import Results, Scorecard
from cbm_jax.runs.scores import Scores
from data_pipelines.dataset import Description
from tests.conftest import HOSTILE


def summary(*models, swept=()):
    cards = []
    for identity, values in models:
        scores = Scores()
        for name, value in ({"concept_auc": 1, "task_accuracy": 1} | values).items():
            scores.add(
                name.removeprefix("val_"), value, split="val" if name.startswith("val_") else "test"
            )
        usual = {"mode": "joint", "bottleneck": "sigmoid", "scored_on": identity["dataset"]}
        cards.append(Scorecard(usual | identity, scores))
    names = {
        (c.identity["dataset"],) * 2: Description("", ("a",), ("x", "y"), (8, 8)) for c in cards
    }
    return Summary(Results(cards, names, swept))


@pytest.mark.parametrize(
    ("first", "second", "headline"),
    [
        (
            {"removal_own": 1},
            {"removal_own": 0.5},
            "The models are equally accurate, yet only those trained on A read",
        ),
        (
            {"removal_own": 0.5},
            {"removal_own": 1, "task_accuracy": 0.9},
            "Only those trained on B read",
        ),
        ({"removal_own": 1}, {"removal_own": 1}, "The models trained on A and B read each"),
        (
            {"removal_own": 1, "removal_other": 0.5},
            {"removal_own": 0},
            "The models trained on A and B do not reliably",
        ),
        (
            {"removal_own": 1, "concept_auc": 0.5},
            {"concept_auc": 0.5},
            "These models have not learned",
        ),
        ({"concept_exact_match": 0.9}, {}, "On A, every concept is right in 90.0%"),
    ],
)
def test_the_finding_follows_the_numbers(first, second, headline):
    assert find(summary(({"dataset": "A"}, first), ({"dataset": "B"}, second))).headline.startswith(
        headline
    )


def test_settings_are_chosen_on_validation_data_only():
    better_on_test = (
        {"dataset": "A", "learning_rate": 1},
        {"val_task_accuracy": 0.8, "task_accuracy": 1},
    )
    better_on_val = (
        {"dataset": "A", "learning_rate": 2},
        {"val_task_accuracy": 0.9, "task_accuracy": 0.5},
    )
    [group] = summary(better_on_test, better_on_val, swept=["learning_rate"]).groups
    assert group.cards[0].identity["learning_rate"] == 2


def test_intervals_match_scipy():
    values = np.array([0.2, 0.5, 0.4])
    assert Spread(values).margin == pytest.approx(
        stats.t.interval(0.95, 2, scale=stats.sem(values))[1]
    )


def test_the_page_stands_alone_and_names_stay_text(lamp_run, page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((lamp_run / "report.html").as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert page.title() == "Can these concepts be trusted?"
    assert "=lamps<i>" in page.inner_text("h1")
    assert "global head" in page.inner_text(".note")
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    assert sorted(page.locator(".sortable tbody th").all_inner_texts()) == sorted(HOSTILE)
    assert sorted(page.locator("#sliders th").all_inner_texts()) == sorted(HOSTILE)
    for reverse in (False, True):
        page.get_by_role("button", name="Present in").click()
        shares = list(map(float, page.locator(".sortable td:nth-child(3)").all_inner_texts()))
        assert shares == sorted(shares, reverse=reverse) != shares[::-1]
