"""Reading a table's cells from CSV, TSV or Parquet, however a spreadsheet saved them."""

from __future__ import annotations

import contextlib
import csv
import dataclasses
import functools
import io
import itertools
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from data_pipelines.errors import InputError, import_extra, listing
from data_pipelines.readers.embedded import extracted
from data_pipelines.readers.text import read_bytes, read_text
from data_pipelines.schema import MAX_CONCEPTS
from data_pipelines.storage.local import cache_folder

if TYPE_CHECKING:
    import pyarrow

_DELIMITERS = ",;\t|"
_TITLE_LINES = 50
_MOST_COLUMNS = 4 * MAX_CONCEPTS + 64
_INVISIBLE = "[\ufeff\u200b\u200e\u200f\0\x1a]"
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_YES, _NO = ("true", "yes", "y", "t"), ("false", "no", "n", "f")
BLANK = ("", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "?")


def cleaned(values: Iterable[object]) -> list[str]:
    """As text, without stray spaces and invisible marks, and with accents composed."""
    cells = pd.Series(list(map(str, values)), dtype=object)
    cells = cells.str.replace(_INVISIBLE, "", regex=True).str.normalize("NFC").str.strip()
    # An apostrophe is how spreadsheets, and our own tables, keep text from being a formula.
    return cells.str.replace("^'([-=+@'])", r"\1", regex=True).tolist()


def key(name: str) -> str:
    """What is left of a name when case, spaces, hyphens and underscores do not count.

    >>> key(" No_Finding ") == key("no finding")
    True
    """
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name).casefold()).strip()


def number(cell: str) -> float | None:
    """Reads `1`, `1.0` or `1,0`; None for anything else."""
    cell = cell.replace("\N{MINUS SIGN}", "-")
    return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else None


def truth(cell: str) -> float | None:
    """Reads a yes or no as 1 or 0 and a blank as NaN; None for anything else."""
    word = cell.casefold()
    if word in _YES or word in _NO:
        return float(word in _YES)
    if word in BLANK:
        return float("nan")
    value = number(word)
    return abs(value) if value in (0, 1) else None


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    path: Path
    cells: pd.DataFrame  # Of text. Its index says where each row is, such as "line 7".
    notes: list[str] = dataclasses.field(default_factory=list)

    @property
    def header(self) -> list[str]:
        return self.cells.columns.tolist()

    @functools.cached_property
    def places(self) -> list[str]:
        return self.cells.index.tolist()

    def __len__(self) -> int:
        return len(self.cells)

    def at(self, index: int) -> list[str]:
        return self.cells.iloc[:, index].tolist()

    def find(self, name: str) -> int | None:
        keys = [key(column) for column in self.header]
        return keys.index(key(name)) if key(name) in keys else None

    def column(self, name: str) -> list[str]:
        index = self.find(name)
        if index is None:
            raise InputError(
                f"{self.path} has no column {name!r}. It has {listing(self.header, most=20)}."
            )
        return self.at(index)

    def filled_column(self, name: str) -> list[str]:
        cells = self.column(name)
        if "" in cells:
            raise self.error(cells.index(""), f"column {name!r} is blank.")
        return cells

    def parsed_column(
        self, name: str, parse: Callable[[str], float | None], wanted: str
    ) -> np.ndarray:
        """`parse` gives None for a cell that is not what is `wanted`."""
        cells = self.column(name)
        meaning = {cell: parse(cell) for cell in dict.fromkeys(cells)}
        for cell, value in meaning.items():
            if value is None:
                raise self.error(
                    cells.index(cell), f"column {name!r} must hold {wanted}, got {cell!r}."
                )
        return np.array([meaning[cell] for cell in cells])

    def number_column(self, name: str, blanks: bool = True) -> np.ndarray:
        """With `blanks`, a blank is NaN."""
        commas = [cell for cell in self.column(name) if "," in cell]
        if commas and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) for cell in commas):
            raise self.error(
                self.column(name).index(commas[0]),
                f"in column {name!r}, the comma of {commas[0]!r} could part thousands or begin a "
                "fraction. Write 1234 or 1.234.",
            )

        def parse(cell: str) -> float | None:
            value = float("nan") if blanks and cell.casefold() in BLANK else number(cell)
            return None if abs(value or 0) > 1e30 else value

        return self.parsed_column(name, parse, "a number, with no unit").astype(np.float32)

    def where(self, row: int) -> str:
        return f"{self.path}, {self.places[row]}"

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.where(row)}: {problem}")


def read_table(
    path: Path,
    required: Sequence[str],
    advice: str = "",
    encoding: str | None = None,
) -> Table:
    """Reads the table whose header holds the `required` columns. `advice` follows if none does."""
    content = read_bytes(path)
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise InputError(f"{path} is a workbook or an archive. Save the table as plain CSV.")
    if content.startswith(b"PAR1"):
        table = _parquet(path)
    else:
        table = _text(path, read_text(path, encoding), required)
    if missing := [name for name in required if table.find(name) is None]:
        raise InputError(
            f"{path} has no column {listing(map(repr, missing))}. Its header seems to be: "
            f"{listing((name[:40] for name in table.header), most=20)}. {advice}".strip()
        )
    counts = Counter(key(name) for name in table.header if key(name))
    if doubled := [name for name in table.header if counts[key(name)] > 1]:
        raise InputError(f"{path} has columns that share a name: {listing(doubled)}.")
    if not len(table):
        raise InputError(f"{path} has a header but no rows.")
    return table


def _of_cells(cells: pd.DataFrame) -> pd.DataFrame:
    """Each different cell is cleaned once."""
    codes, distinct = pd.factorize(cells.fillna("").to_numpy(object).ravel())
    values = np.array(cleaned(distinct), object)
    return pd.DataFrame(values[codes].reshape(cells.shape), cells.index, cells.columns, object)


def _parquet(path: Path) -> Table:
    parquet = import_extra("pyarrow.parquet", "parquet", f"Reading {path}")
    try:
        columns = parquet.read_table(path)
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from error
    _check_width(path, columns.num_columns)
    cells = arrow_cells(columns, cache_folder() / "images")
    texts = [["" if v is None else str(v) for v in column] for column in cells]
    places = [f"row {i + 1}" for i in range(columns.num_rows)]
    return Table(path, _of_cells(pd.DataFrame(texts, cleaned(columns.column_names), places).T))


def arrow_cells(table: pyarrow.Table, images: Path) -> Iterator[list[object]]:
    """Each column of an Arrow table, with Hugging Face's classes by name and images as files."""
    about = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    features = about.get("info", {}).get("features", {})
    for name, column in zip(table.column_names, table.columns, strict=True):
        classes = isinstance(kind := features.get(name), dict) and kind.get("names")
        cells = (extracted(cell.as_py(), images) for cell in column)
        names: dict[object, str] = dict(enumerate(classes or ()))
        yield list(map(names.get, cells) if names else cells)


def _kind(cell: str) -> str:
    cell = cell.strip(' "\r\n')
    if number(cell) is not None or truth(cell) in (0, 1):
        return "answer"
    return "file" if re.search(r"\.[A-Za-z]{3,4}$", cell) else ""


def _check_quotes(lines: list[str], delimiter: str, width: int) -> None:
    """For a row that spans `lines`: tells a note with line breaks from a stray quotation mark."""
    kinds = [list(map(_kind, line.split(delimiter))) for line in lines if line.strip()]
    all_rows = all(len(k) == width for k in kinds) and any(
        column[0] and len(set(column)) == 1 for column in zip(*kinds, strict=True)
    )
    tight = [re.sub(f'" +(?=[{delimiter}\r\n]|$)', '"', line) for line in lines]
    try:
        list(csv.reader(tight, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        raise csv.Error("a quotation mark is never closed") from None
    if all_rows and len(kinds) > 1:
        raise csv.Error("a quotation mark is not closed in its row, and hides the rows after it")


def _rows(lines: list[str], delimiter: str) -> Iterator[tuple[range, list[str]]]:
    """Each row, with the places of its lines. pandas cannot say where a row stood."""
    reader, first = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
    for row in reader:
        yield range(first, reader.line_num), row
        first = reader.line_num


def _check_width(path: Path, columns: int) -> None:
    if columns > _MOST_COLUMNS:
        raise InputError(f"{path} has {columns} columns; the limit is {MAX_CONCEPTS} concepts.")


def _header(path: Path, lines: list[str], wanted: set[str]) -> tuple[int, str, list[str]]:
    """The first row with the most wanted names under any delimiter, and the line after it."""
    candidates = [(0, False, -len(lines), 0, ",", list[str]())]
    start = "".join(lines[:_TITLE_LINES])
    for delimiter in [own for own in _DELIMITERS if own in start] or ", ":
        with contextlib.suppress(csv.Error):
            filled = ((span, row) for span, row in _rows(lines, delimiter) if "".join(row).strip())
            for span, row in itertools.islice(filled, _TITLE_LINES):
                _check_width(path, len(row))
                found = len(wanted & {key(re.sub(_INVISIBLE, "", cell)) for cell in row})
                candidates.append((found, len(row) > 1, -span.stop, len(row), delimiter, row))
    *_, position, _, delimiter, row = max(candidates)
    header = cleaned(row)
    while header and not header[-1]:
        header.pop()
    return -position, delimiter, header


def _text(path: Path, text: str, required: Sequence[str]) -> Table:
    lines, wanted = io.StringIO(text, newline="").readlines(), set(map(key, required))
    start, delimiter, header = _header(path, lines, wanted)
    if not header:
        raise InputError(f"{path} is empty.")
    is_short = len("".join(lines[start : start + 1]).split()) == len(header) + 1
    if delimiter == " " and is_short and required and key(required[0]) not in map(key, header):
        header.insert(0, required[0])  # CelebA's tables and R's give the first column no name.
    rows, line = {}, start + 1
    try:
        for span, row in _rows(lines[start:] * (wanted <= set(map(key, header))), delimiter):
            if len(span) > 1:
                _check_quotes(lines[start + span.start : start + span.stop], delimiter, len(row))
            rows[f"line {line}"], line = row, start + span.stop + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}.") from error
    width, lengths = len(header), np.array(list(map(len, rows.values())), int)
    most = lengths.max(initial=width)
    padded = [row + [""] * (most - len(row)) for row in rows.values()]
    cells = _of_cells(pd.DataFrame(padded, list(rows), range(most), dtype=object))
    filled = cells.to_numpy() != ""
    kept = filled.any(1) & (cells.to_numpy()[:, :width] != np.array(header, object)).any(1)
    for place in cells.index[kept & ((lengths < width) | filled[:, width:].any(1))][:1]:
        raise InputError(
            f"{path}, {place}: the header has {width} columns, but this row has "
            f"{len(rows[place])}: {listing((cell.strip()[:40] for cell in rows[place]), most=4)}."
        )
    return Table(path, cells.iloc[kept, :width].set_axis(header, axis=1))
