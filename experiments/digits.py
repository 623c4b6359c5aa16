"""Writes scikit-learn's 1,797 handwritten digits as a dataset of your own would be written.

The concepts are the segments that each digit lights on a seven-segment display. The images are the
UCI optical digits of Alpaydin and Kaynak.

    python experiments/digits.py runs/digits_data
"""

import csv
import sys
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_digits

# Each segment, and the digits that light it.
SEGMENTS = {
    "top": "02356789",
    "upper_left": "045689",
    "upper_right": "01234789",
    "middle": "2345689",
    "lower_left": "0268",
    "lower_right": "013456789",
    "bottom": "0235689",
}


def write_digits(folder: Path) -> None:
    digits = load_digits()
    (folder / "images").mkdir(parents=True, exist_ok=True)
    with (folder / "labels.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "label", *SEGMENTS])
        for row, (pixels, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
            name = f"images/{row:04d}.png"
            Image.fromarray((pixels * 255 / 16).astype("uint8")).save(folder / name)
            table.writerow([name, digit, *(int(str(digit) in lit) for lit in SEGMENTS.values())])


if __name__ == "__main__":
    write_digits(Path(sys.argv[1]))
