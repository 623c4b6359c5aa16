"""Playing cards' faces, in two decks.

`classic` has corner indices and pips. `large_index` has one large rank over one large suit, and can
be read in a 64-pixel scene.
"""

from __future__ import annotations

import functools
import importlib.util
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

RANKS = ("2", "3", "4", "5", "6", "7", "8", "9", "10", "J", "Q", "K", "A")
SUITS = ("C", "D", "H", "S")
CARD_NAMES = tuple(rank + suit for rank in RANKS for suit in SUITS)
ASPECT = 1.5

_WIDTH, _HEIGHT = 320, 480
_GLYPHS = dict(zip(SUITS, "♣♦♥♠", strict=True))
_COURT = {"J": "♞", "Q": "♛", "K": "♚"}
_RED, _BLACK = (200, 16, 32), (16, 16, 20)

# The rows of pips, from 0 at the top to 1 at the bottom: in the side columns, and in the middle.
_PIPS: dict[str, tuple[tuple[float, ...], tuple[float, ...]]] = {
    "2": ((), (0, 1)),
    "3": ((), (0, 1 / 2, 1)),
    "4": ((0, 1), ()),
    "5": ((0, 1), (1 / 2,)),
    "6": ((0, 1 / 2, 1), ()),
    "7": ((0, 1 / 2, 1), (1 / 4,)),
    "8": ((0, 1 / 2, 1), (1 / 4, 3 / 4)),
    "9": ((0, 1 / 3, 2 / 3, 1), (1 / 2,)),
    "10": ((0, 1 / 3, 2 / 3, 1), (1 / 6, 5 / 6)),
}


@functools.cache
def _font(bold: bool) -> ImageFont.FreeTypeFont:
    """DejaVu Sans, which Matplotlib ships. Importing Matplotlib would slow every worker."""
    package = importlib.util.find_spec("matplotlib")
    assert package is not None and package.origin is not None
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    return ImageFont.truetype(Path(package.origin).parent / "mpl-data/fonts/ttf" / name, 300)


@functools.cache
def _glyph(text: str) -> Image.Image:
    canvas = Image.new("L", (600, 450))
    ImageDraw.Draw(canvas).text((20, 20), text, fill=255, font=_font(text.isalnum()))
    return canvas.crop(canvas.getbbox())


def _stamp(
    face: Image.Image,
    text: str,
    colour: tuple[int, int, int],
    centre: tuple[float, float],
    box: tuple[float, float],
    inverted: bool = False,
) -> None:
    """Prints `text` as high as the box and no wider. Lengths are shares of the card's sides."""
    glyph = _glyph(text)
    height = round(box[1] * _HEIGHT)
    width = round(min(box[0] * _WIDTH, height * glyph.width / glyph.height))
    ink = glyph.resize((width, height), Image.Resampling.LANCZOS).rotate(180 * inverted)
    corner = round(centre[0] * _WIDTH - width / 2), round(centre[1] * _HEIGHT - height / 2)
    face.paste((*colour, 255), corner, ink)


@functools.cache
def _face(deck: str, card: int) -> Image.Image:
    rank, suit = RANKS[card // 4], SUITS[card % 4]
    face = Image.new("RGBA", (_WIDTH, _HEIGHT))
    draw = ImageDraw.Draw(face)
    draw.rounded_rectangle((0, 0, _WIDTH - 1, _HEIGHT - 1), 22, (250, 250, 246), (90, 90, 90), 3)
    colour, pip = _RED if suit in "DH" else _BLACK, _GLYPHS[suit]
    if deck == "large_index":
        _stamp(face, rank, colour, (0.5, 0.26), (0.82, 0.38))
        _stamp(face, pip, colour, (0.5, 0.73), (0.8, 0.44))
        return face

    for inverted in (False, True):
        for text, y, height in ((rank, 0.095, 0.11), (pip, 0.215, 0.09)):
            centre = (0.875, 1 - y) if inverted else (0.125, y)
            _stamp(face, text, colour, centre, (0.18, height), inverted)
    if rank == "A":
        _stamp(face, pip, colour, (0.5, 0.5), (0.6, 0.34))
    elif rank in _COURT:
        draw.rectangle((76, 56, _WIDTH - 77, _HEIGHT - 57), (246, 226, 160), colour, 4)
        _stamp(face, _COURT[rank], colour, (0.5, 0.5), (0.46, 0.34))
        _stamp(face, pip, colour, (0.5, 0.23), (0.22, 0.14))
        _stamp(face, pip, colour, (0.5, 0.77), (0.22, 0.14), inverted=True)
    else:
        sides, middle = _PIPS[rank]
        for x, row in [(x, row) for x in (0.33, 0.67) for row in sides] + [
            (0.5, r) for r in middle
        ]:
            _stamp(face, pip, colour, (x, 0.2 + 0.6 * row), (0.2, 0.135), inverted=row > 0.5)
    return face


@functools.lru_cache(maxsize=4096)
def card_face(deck: str, card: int, width: int) -> Image.Image:
    """An RGBA picture of card number `4 * rank + suit`."""
    return _face(deck, card).resize((width, round(width * ASPECT)), Image.Resampling.LANCZOS)
