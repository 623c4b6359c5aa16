"""From image files and shapes to the pixels that a model sees."""

from data_pipelines.images.decoding import SUFFIXES, read_image
from data_pipelines.images.placement import Placement, prepare, prepare_file

__all__ = ["SUFFIXES", "Placement", "prepare", "prepare_file", "read_image"]
