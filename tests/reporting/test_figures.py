"""Figures stay legible with real names."""

import itertools
import shutil
import subprocess
import warnings

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from cbm_jax.reporting.drawing import save, styled, text_width, wrapped
from cbm_jax.reporting.matrices import matrix_figure

LONG = [
    f"has_{part}_colour_{n}::purple and dark blue"
    for part in ("wing", "undertail")
    for n in range(56)
]


def figure_of(names):
    with styled():
        matrices = {"joint": np.eye(len(names))}
        return matrix_figure(matrices, names, (0, 1), "Reds", "rows", "columns", "share")


def test_every_name_is_whole_inside_the_figure_and_apart_from_the_next():
    figure = figure_of(LONG)
    renderer = FigureCanvasAgg(figure).get_renderer()
    for texts in (figure.axes[0].texts[0::2], figure.axes[0].texts[1::2]):
        assert [text.get_text() for text in texts] == LONG
        boxes = [text.get_window_extent(renderer) for text in texts]
        assert all(min(box.x0, box.y0) >= 0 for box in boxes)
        assert not any(
            a.padded(-0.5).overlaps(b.padded(-0.5)) for a, b in itertools.pairwise(boxes)
        )


@pytest.mark.parametrize(
    "name", ["cytoplasm_colour=purple blue", LONG[-1], "x" * 50, "細胞質の色" * 4]
)
def test_wrapping_loses_no_letter(name):
    lines = wrapped(name, 19).split("\n")
    assert "".join(lines).replace(" ", "") == name.replace(" ", "")
    assert max(map(text_width, lines)) <= 20


def test_a_pdf_is_always_that_of_its_picture(tmp_path):
    def pdf_of(names):
        save(figure_of(names), tmp_path / "a.png", for_print=True)
        return (tmp_path / "a.pdf").read_bytes()

    first = pdf_of(["a", "b"])
    assert pdf_of(["a", "c"]) != first == pdf_of(["a", "b"])
    (tmp_path / "a.pdf").unlink()
    assert pdf_of(["a", "b"]) == first


def test_japanese_and_chinese_names_are_drawn_with_an_installed_font(tmp_path, caplog):
    listed = shutil.which("fc-list") and subprocess.check_output(["fc-list", ":lang=ja"])
    if not listed:
        pytest.skip("No Japanese font is installed.")
    figure = figure_of(["赤い羽", "翅膀", "wing"])
    save(figure, tmp_path / "figure.png")
    with warnings.catch_warnings(action="error"):  # Matplotlib warns of each sign that is a box.
        FigureCanvasAgg(figure).draw()
    assert not caplog.messages


def test_a_sign_that_no_font_has_is_named(tmp_path, caplog):
    save(figure_of(["\U00013000\U00012000", "wing"]), tmp_path / "figure.png")
    assert "No installed font has" in caplog.text
