"""The report's explorer, with a mouse, a finger and keys, against the model in Python."""

import numpy as np
import pytest

import cbm_jax
from cbm_jax.models.model import as_encoded, decoder_of
from tests.browsing import LAPTOP, PHONE, assert_usable, drag, point_on, press, press_track, stroke
from tests.choices import Squared, choices
from tests.conftest import HOSTILE
from tests.support import lamps


def opened(page, run, index):
    """Picks a model by keyboard, and its fourth image. Returns that image's row."""
    page.goto((run / "report.html").as_uri())
    press(page.locator("details:has(#sliders) > summary"))
    for _ in range(index):
        page.press("#model", "ArrowDown")
    press(thumbnail := page.locator("#samples img").nth(3))
    return int(thumbnail.get_attribute("alt").split()[-1])


def shown(page, table, names):
    rows = page.eval_on_selector_all(
        f"#{table} tr",
        "rows => rows.map((r) => [r.firstChild.textContent, +r.lastChild.dataset.value])",
    )
    return [dict(rows)[name] for name in names]


def marked(page):
    return set(page.locator(".edited th").all_inner_texts())


@pytest.mark.parametrize(
    ("index", "mode", "bottleneck", "device"),
    [(0, "independent", "sigmoid", PHONE), (2, "sequential", "logit", LAPTOP)],
    ids=["phone", "laptop"],
)
def test_every_control_agrees_with_python(lamp_run, new_page, index, mode, bottleneck, device):
    model = cbm_jax.load_model(lamp_run, mode=mode, bottleneck=bottleneck, seed=0)
    page, test = new_page(device), lamps(320).splits["test"]
    row = opened(page, lamp_run, index)
    own = model.predict(test.images[[row]]).concepts
    concepts, sliders = own.copy(), [page.get_by_label(name, exact=True) for name in HOSTILE]

    def check():
        expected = model.predict_from_concepts(concepts)[0]
        np.testing.assert_allclose(shown(page, "classes", model.class_names), expected, atol=1e-4)
        assert page.inner_text("#label") == model.class_names[expected.argmax()]
        relevance = cbm_jax.attribution.task_relevance(model.predictor_logits)(
            decoder_of(model).representation(*as_encoded(concepts, model.schema)), expected.argmax()
        )
        np.testing.assert_allclose(shown(page, "sliders", HOSTILE), relevance.share[0], atol=1e-3)
        assert marked(page) == set(np.array(HOSTILE)[concepts[0].round(2) != own[0].round(2)])

    check()
    for j, slider in enumerate(sliders):
        concepts[0, j] = drag(slider, 1.1 if concepts[0, j] < 0.5 else -0.1)
        check()
        concepts[0, j] = press_track(slider, 0.37)
        check()
    sliders[0].press("ArrowRight")
    concepts[0, 0] += 0.01
    check()
    assert_usable(page)
    for box in (control.bounding_box() for control in page.locator("#sliders td").all()):
        assert box["x"] + box["width"] <= page.viewport_size["width"]
    for button, values in (("#correct", test.concepts[[row]]), ("#reset", own)):
        press(page.locator(button))
        concepts = values.astype(float)
        check()
    if device is PHONE:
        x, y = point_on(sliders[1], 0.5)
        stroke(page, (x, y), (x + 5, y + 100))
        check()


@pytest.mark.parametrize(("index", "bottleneck"), [(0, "embedding"), (1, Squared())])
def test_a_categorical_concept_with_other_bottlenecks(choice_run, page, index, bottleneck):
    model, test = cbm_jax.load_model(choice_run, bottleneck=bottleneck), choices().splits["test"]
    image = test.images[[opened(page, choice_run, index)]]
    own = model.predict(image).concepts[0, 1:].argmax()
    page.get_by_label("lit", exact=True).press("Home" if own else "End")
    expected = model.predict(image, corrections=[[np.nan, *np.eye(3)[0 if own else 2]]]).task[0]
    np.testing.assert_allclose(shown(page, "classes", model.class_names), expected, atol=1e-4)
    assert marked(page) == {"lit"}
    if not index:
        assert_usable(page)
