"""What every figure shares: style, image and map panels, matrices, and saving."""

from __future__ import annotations

import base64
import contextlib
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from cbm_jax.reporting.fonts import legible
from data_pipelines.files import atomic, remove

if TYPE_CHECKING:
    from matplotlib.typing import RcKeyType

# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555", "#8C564B")
DPI = 130
_STYLE: dict[RcKeyType, object] = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # A dollar sign in a concept's name is only that.
    "text.usetex": False,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
}


@contextlib.contextmanager
def styled() -> Iterator[None]:
    with mpl.rc_context(_STYLE):
        yield


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def grid(
    rows: int,
    columns: int,
    width: float,
    height: float,
    *,
    sharex: bool = False,
    sharey: bool = False,
    height_ratios: Sequence[float] | None = None,
) -> tuple[Figure, np.ndarray]:
    """A figure of panels that are each about `width` by `height` inches."""
    figure = Figure(figsize=(columns * width + 0.5, rows * height + 0.4), layout="constrained")
    return figure, figure.subplots(
        rows, columns, squeeze=False, sharex=sharex, sharey=sharey, height_ratios=height_ratios
    )


def short(name: str, most: int = 60) -> str:
    """One line. Only a name that is far too long for any figure loses its middle."""
    name = " ".join(name.split())
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-most // 2 :]}"


def wrapped(name: str, width: int, lines: int = 4) -> str:
    """Lines of about `width` letters, broken after an attribute's name or else between words."""
    name = short(name, width * lines)
    rows = [""]
    for part in [name] if text_width(name) <= width else re.split(r"(?<==)|(?<=::)", name):
        rows += [""] * bool(rows[-1])
        for word in re.findall(rf"[^\s_/\u2e80-\uffff-]{{1,{width}}}[\s_/-]*|.", part):
            rows += [""] * (bool(rows[-1]) and text_width(rows[-1] + word.rstrip()) > width)
            rows[-1] += word
    return "\n".join(row.strip() for row in rows if row)


def text_width(text: str) -> int:
    """In letters, of which a Chinese or Japanese sign takes two."""
    return sum(1 + (unicodedata.east_asian_width(sign) in "WF") for sign in text)


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with legible(figure):
        # With a layout engine, each save would first draw the whole figure to no end.
        if engine := figure.get_layout_engine():
            figure.set_dpi(DPI)
            engine.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(buffer, format="png", dpi=DPI)
    return buffer.getvalue()


def save(figure: Figure, path: Path, for_print: bool = False) -> bytes:
    """Writes a PNG, and returns it. `for_print` adds a PDF, unless the picture has one already."""
    content, pdf = _png(figure), path.with_suffix(".pdf")
    if for_print and not (pdf.exists() and path.exists() and path.read_bytes() == content):
        remove(path)  # So a PNG never stands beside another picture's PDF.
        with legible(figure), atomic(pdf) as draft:
            figure.savefig(draft, format="pdf", dpi=DPI, metadata={"CreationDate": None})
    with atomic(path) as draft:
        draft.write_bytes(content)
    return content


def data_url(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _bare(axes: Axes) -> None:
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color="#cccccc")


def outline(axes: Axes, mask: np.ndarray | None, line_colour: str) -> None:
    """Traces the edges of a mask's pixels."""
    if mask is None:
        return
    padded = np.pad(mask, 1)
    across = np.argwhere(padded[1:, 1:-1] != padded[:-1, 1:-1])[:, ::-1] - 0.5
    down = np.argwhere(padded[1:-1, 1:] != padded[1:-1, :-1])[:, ::-1] - 0.5
    ends = np.concatenate([across + np.array([1, 0]), down + np.array([0, 1])])
    edges = list(np.stack([np.concatenate([across, down]), ends], axis=1))
    axes.add_collection(LineCollection(edges, colors=line_colour, linewidths=1.2), autolim=False)


def show_image(axes: Axes, image: np.ndarray, mask: np.ndarray | None = None) -> None:
    axes.imshow(image, interpolation="nearest" if len(image) <= 128 else "antialiased")
    outline(axes, mask, "#00e05a")
    _bare(axes)


def map_colours(relevance: np.ndarray, image: np.ndarray | None, ghost: float = 0.2) -> np.ndarray:
    """Red is positive and blue negative, on a scale centred at zero, over a ghost of the image."""
    strength = np.abs(relevance)
    top = np.percentile(strength, 99.8) or strength.max() or 1
    colours = mpl.colormaps["bwr"](0.5 + 0.5 * np.clip(relevance / top, -1, 1))[..., :3]
    if image is not None:
        colours *= 1 - ghost + ghost * image.mean(-1, keepdims=True) / 255
    return colours


def show_map(
    axes: Axes, relevance: np.ndarray, image: np.ndarray | None, mask: np.ndarray | None = None
) -> None:
    colours = map_colours(relevance, image)
    axes.imshow(colours, interpolation="nearest" if len(relevance) <= 128 else "antialiased")
    outline(axes, mask, "#007a31")
    _bare(axes)
