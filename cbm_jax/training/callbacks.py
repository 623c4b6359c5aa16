"""What `callbacks=` receive after each epoch, and the callback behind `--tensorboard`."""

from __future__ import annotations

import contextlib
import dataclasses
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from data_pipelines.buckets import in_bucket, upload
from data_pipelines.errors import import_extra

if TYPE_CHECKING:
    from tensorboardX import SummaryWriter


@dataclasses.dataclass(frozen=True)
class Epoch:
    """One member's figures at the end of one epoch.

    Attributes:
      dataset: The name of what it trains on.
      stage: Such as `encoder` or `joint_sigmoid`.
      member: Its number in `results.csv`.
      seed: Its seed.
      number: The epoch's, from 1.
      figures: Such as `train_loss`, `val_loss` and `val_task_accuracy`.
    """

    dataset: str
    stage: str
    member: int
    seed: int
    number: int
    figures: dict[str, float]


Callback = Callable[[Epoch], object]


class TensorBoard(contextlib.ExitStack):
    """Writes under `DATASET/STAGE/member_N`, with the datasets numbered as `order` gives them."""

    def __init__(self, folder: Path, order: list[str]) -> None:
        super().__init__()
        self._library = import_extra("tensorboardX", "tensorboard", "--tensorboard")
        self._folder, self._order = folder, order
        self._writers: dict[Path, SummaryWriter] = {}

    def __call__(self, epoch: Epoch) -> None:
        stage = self._folder / str(self._order.index(epoch.dataset)) / epoch.stage
        if any(path.parent != stage for path in self._writers):  # Each holds a file and a thread.
            self.close()
            self._writers.clear()
        path = stage / f"member_{epoch.member}"
        if path not in self._writers:
            local = path
            if in_bucket(path):  # It gets the files when the stage ends, or is stopped.
                local = Path(self.enter_context(tempfile.TemporaryDirectory()))
                self.callback(upload, local, path)
            self._writers[path] = self.enter_context(self._library.SummaryWriter(str(local)))
        for name, value in epoch.figures.items():
            self._writers[path].add_scalar(name, value, epoch.number)
