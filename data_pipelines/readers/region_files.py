"""What `--regions` reads. Each format gives shapes by name, and those are matched here."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from data_pipelines.errors import InputError, listing, suggestion
from data_pipelines.files import read_json
from data_pipelines.images.marking import Mark
from data_pipelines.images.shapes import check_pixels
from data_pipelines.readers import box_table, coco, label_studio, xml_regions, yolo_labels
from data_pipelines.readers.matching import PathMatcher, without_namesakes
from data_pipelines.readers.region_names import Named, Owners, region_key


def read_regions_file(
    path: Path, files: Sequence[str], owners: Owners, radius: float
) -> tuple[dict[str, list[Mark]], list[str]]:
    """The regions of each of `files` that has any, and notes on what was left out."""
    find, marks = PathMatcher(files), dict[str, list[Mark]]()
    strangers, unknown = dict[str, None](), dict[str, None]()
    shapes, meant = list(_shapes(path, owners, radius)), dict[str, str | None]()
    for image, _, _, where in shapes:
        try:
            meant[image] = meant[image] if image in meant else find(image)
        except InputError as error:
            raise InputError(f"{where}: {error}.") from error
    meant = without_namesakes(meant)
    for image, name, shape, _ in shapes:
        file = meant[image]
        if region_key(name) not in owners:
            unknown[name] = None
        elif file is None:
            strangers[image] = None
        else:
            marks.setdefault(file, []).append((owners[region_key(name)], shape))
    check_pixels([shape for own in marks.values() for _, shape in own], str(path))
    notes = []
    if unknown:
        notes.append(
            f"Categories of {path.name} that name no concept, and are left out: "
            f"{listing(unknown)}. {suggestion(region_key(next(iter(unknown))), owners)}"
        )
    if strangers:
        notes.append(
            f"{len(strangers)} marked images of {path.name} are not in the dataset, whose files "
            f"are named like {Path(files[0]).name}: {listing(strangers, most=4)}."
        )
    if not marks:
        raise InputError(" ".join([f"{path} has no region for this dataset.", *notes]))
    return marks, notes


def _shapes(path: Path, owners: Owners, radius: float) -> Iterator[Named]:
    suffix = path.suffix.lower()
    xml = sorted(path.rglob("[!.]*.xml")) if path.is_dir() else [path] * (suffix == ".xml")
    if xml:
        return (named for file in xml for named in xml_regions.shapes(file, radius))
    if path.is_dir() or suffix in yolo_labels.SUFFIXES:
        return yolo_labels.shapes(path)
    if suffix in box_table.SUFFIXES:
        return box_table.shapes(path, radius)
    content = read_json(path)
    if isinstance(content, list):
        return label_studio.shapes(path, content, radius)
    return coco.shapes(path, content, owners, radius)
