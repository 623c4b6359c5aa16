"""Images and masks in every form that Pillow saves."""

import dataclasses
import io
import struct
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFilter

from cbm_jax import InputError, import_model, load_dataset
from cbm_jax.runs.datasets import load_beside, load_one
from data_pipelines import sources
from data_pipelines.dataset import SPLITS
from data_pipelines.images.decoding import read_image
from data_pipelines.images.masks import marked_in, read_mask
from data_pipelines.options import Options
from tests.miniatures import write
from tests.support import ROOT

GREY = np.kron([[0, 51, 102], [153, 204, 255]], np.ones((8, 8))).astype(np.uint8)
INSIDE = np.zeros((16, 16), bool)
INSIDE[3:7, 5:9] = True
LOSSY = {"JPEG": {"quality": 95}, "WEBP": {"lossless": True}}
# For each orientation, the stored pixels of an upright image, from the EXIF standard.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: a[::-1, ::-1],
    4: np.flipud,
    5: np.transpose,
    6: np.rot90,
    7: lambda a: a[::-1, ::-1].T,
    8: lambda a: np.rot90(a, -1),
}


def in_mode(grey, mode):
    if mode.startswith("I;16"):
        order = ">" if mode == "I;16B" else "=" if mode == "I;16N" else "<"
        data = (grey * np.uint16(257)).astype(f"{order}u2").tobytes()
        return Image.frombytes(mode, grey.shape[::-1], data)
    if mode in ("I", "F"):
        return Image.fromarray(grey * (np.int32(257) if mode == "I" else np.float32(1 / 255)))
    return Image.fromarray(grey).convert("RGB" if mode in ("LAB", "HSV") else "L").convert(mode)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("format", ["BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP"])
def test_every_mode_that_pillow_saves(tmp_path, format):
    tried, path = [], tmp_path / "file"
    for mode in Image.MODES:
        if mode in ("I", "F", "I;16", "I;16L", "I;16B", "I;16N") and format in ("GIF", "WEBP"):
            continue  # Pillow clips these as it saves them.
        grey, mask = (GREY > 127) * np.uint8(255) if mode == "1" else GREY, io.BytesIO()
        try:
            in_mode(grey, mode).save(path, format, **LOSSY.get(format, {}))
            in_mode(INSIDE * np.uint8(255), mode).save(mask, format, **LOSSY.get(format, {}))
        except (OSError, ValueError, KeyError):
            continue
        tried.append(mode)
        np.testing.assert_allclose(read_image(path), np.dstack([grey] * 3), atol=3, err_msg=mode)
        path.write_bytes(mask.getvalue())
        np.testing.assert_array_equal(read_mask(path), INSIDE * 255, err_msg=mode)
    assert {"1", "L", "RGB"} <= set(tried)


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "I;16"])
@pytest.mark.parametrize(
    ("name", "options"),
    [("a.tif", {}), ("a.tif", {"compression": "tiff_lzw"}), ("a.png", {}), ("a.jpg", {})],
)
def test_orientation_tags(tmp_path, mode, name, options):
    mode = "L" if name == "a.jpg" and mode != "RGB" else mode
    for orientation, store in STORED.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        in_mode(store(GREY).copy(), mode).save(tmp_path / name, exif=exif, **options)
        np.testing.assert_allclose(np.array(read_image(tmp_path / name))[..., 0], GREY, atol=3)
        in_mode(store((GREY == 51) * np.uint8(255)).copy(), mode).save(
            tmp_path / name, exif=exif, **options
        )
        np.testing.assert_array_equal(read_mask(tmp_path / name), (GREY == 51) * 255)


def test_a_deep_tiff_whose_zero_is_white(tmp_path):
    in_mode(255 - GREY, "I;16").save(tmp_path / "scan.tif", tiffinfo={262: 0})
    np.testing.assert_array_equal(np.array(read_image(tmp_path / "scan.tif"))[..., 0], GREY)


def test_transparency_and_huge_images(tmp_path):
    Image.new("RGBA", (1, 1), (9, 9, 9, 0)).save(tmp_path / "clear.png")
    assert read_image(tmp_path / "clear.png").getpixel((0, 0)) == (255, 255, 255)
    Image.new("1", (10_000, 9_000)).save(tmp_path / "huge.png")
    with pytest.raises(InputError, match=r"huge\.png: larger than the limit of 80 megapixels"):
        read_image(tmp_path / "huge.png")


def save_deep_colour(path, value):
    """Pillow cannot write 16-bit colour."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    rows = (b"\0" + struct.pack(">H", value) * 24) * 8
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 8, 8, 16, 2, 0, 0, 0))
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize("colour", [False, True])
def test_twelve_bit_scans_share_one_full_scale(tmp_path, colour):
    rows = zip((4095, 1638, 819, 100), ("train", "train", "val", "test"), "abab", strict=True)
    lines = ["image,split,label,c"]
    for value, split, label in rows:
        if colour:
            save_deep_colour(tmp_path / f"{value}.png", value)
        else:
            Image.fromarray(np.full((8, 8), value, np.uint16)).save(tmp_path / f"{value}.png")
        lines.append(f"{value}.png,{split},{label},1")
    write(tmp_path / "scans.csv", lines)

    def levels(data):
        return [int(image.mean()) for split in data.splits.values() for image in split.images]

    data = load_dataset(tmp_path / "scans.csv", image_size=8)
    assert (levels(data), data.description.white_level) == ([255, 102, 51, 6], 4095)
    earlier = sources.load(str(tmp_path / "scans.csv"), Options(8, white_level=65535))
    assert levels(earlier) == [15 if colour else 16, 6, 3, 0]


def test_a_model_reads_new_scans_at_its_own_scale(tmp_path, command):
    with zipfile.ZipFile(ROOT / "tests/stored/version_1.zip") as archive:
        model = import_model(archive.extract("model.safetensors", tmp_path / "stored"))
    blueprint = dataclasses.replace(model.blueprint, white_level=4095)
    dataclasses.replace(model, blueprint=blueprint).export(tmp_path / "model.safetensors")
    said = []
    for white in (np.uint8(255), np.uint16(4095)):
        Image.fromarray(INSIDE * white).save(tmp_path / "scan.png")
        flag = f"--run={tmp_path}/model.safetensors"
        said.append(command("predict", flag, tmp_path / "scan.png"))
    assert said[0] == said[1]


def painted(inside, outside, *more):
    """`INSIDE` in one colour on another. `more` pairs a slice with its colour."""
    pixels = np.where(INSIDE[(..., *[None] * np.ndim(inside))], inside, outside).astype(np.uint8)
    for where, colour in more:
        pixels[where] = colour
    return Image.fromarray(pixels)


def with_palette(image, colours, **info):
    image.putpalette([value for colour in colours for value in colour])
    image.info |= info
    return image


BLACK, WHITE, RED = (0, 0, 0), (255, 255, 255), (255, 0, 0)
LEFT, RIM = np.s_[3:7, 5:7], np.s_[2, 4:10]
VOC = [BLACK, (128, 0, 0), (0, 128, 0), *[BLACK] * 252, (224, 224, 192)]
MASKS = {
    "red on clear white, in a palette": with_palette(painted(1, 0), [WHITE, RED], transparency=0),
    "black on clear black, in a palette": with_palette(painted(1, 0), [BLACK] * 2, transparency=0),
    "an unfilled palette": with_palette(painted(1, 0), [BLACK] * 2),
    "a palette that starts with white": with_palette(painted(0, 1), [WHITE, BLACK]),
    "red on white": painted(RED, WHITE),
    "pale pink on white": painted((255, 220, 220), WHITE),
    "two colours on white": painted(RED, WHITE, (LEFT, (200, 255, 200))),
    "two colours on black": painted(RED, BLACK, (LEFT, (0, 0, 90))),
    "a faint overlay": painted((0, 255, 0, 60), (255, 255, 255, 0)),
    "white on black, with a clear margin": painted((*WHITE, 255), (*BLACK, 255), (0, 0)),
    "ones": painted(1, 0),
    "ones with a border to ignore": painted(1, 0, (RIM, 255)),
    "Pascal VOC": with_palette(painted(1, 0, (LEFT, 2), (RIM, 255)), VOC),
    "instances 1 and 2": painted(2, 0, (LEFT, 1)),
    "instances 40 and 200": painted(200, 0, (LEFT, 40)),
    "instances in one channel": painted((2, 0, 0), BLACK, (LEFT, (1, 0, 0))),
    "instances in 16 bits": Image.fromarray(np.array(painted(9, 0, (LEFT, 1))) * np.uint16(100)),
    "a soft edge": painted(255, 0, (RIM, 64), (np.s_[3, 5:9], 190)),
}


@pytest.mark.parametrize("name", MASKS)
def test_masks(tmp_path, name):
    MASKS[name].save(tmp_path / "mask.png")
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.png"), INSIDE * 255)


@pytest.mark.parametrize("colours", [(RED, WHITE), (RED, BLACK), (WHITE, BLACK)])
def test_blurred_and_compressed_masks(tmp_path, colours):
    large = painted(*colours).resize((128, 128), Image.Resampling.NEAREST)
    for blur in (0, 3):
        large.filter(ImageFilter.GaussianBlur(blur)).save(tmp_path / "mask.jpg", quality=60)
        found = np.array(read_mask(tmp_path / "mask.jpg")) > 0
        assert np.sum(found != np.kron(INSIDE, np.ones((8, 8)))) < 100


AMBIGUOUS = {
    "black on white": painted(0, 255),
    "black and colours on white": painted(RED, WHITE, (RIM, BLACK)),
    "neither a black nor a white background": painted(RED, (0, 0, 255)),
    "values run from 1 to 3": painted(1, 2, (RIM, 3)),
    "areas of grey": painted(255, 0, (LEFT, 128)),
    "transparent hole": painted((0, 0, 0, 0), (0, 0, 0, 255)),
    "like a photograph": Image.fromarray(np.arange(256, dtype=np.uint8).reshape(16, 16)),
}


@pytest.mark.parametrize("cause", AMBIGUOUS)
def test_an_ambiguous_mask_names_its_cause(tmp_path, cause):
    AMBIGUOUS[cause].save(tmp_path / "mask.png")
    with pytest.raises(InputError, match=rf"mask\.png: an ambiguous mask, since .*{cause}"):
        read_mask(tmp_path / "mask.png")


def test_a_mask_is_never_turned_inside_out(tmp_path):
    for values in (np.where(INSIDE, 255, 16), np.where(INSIDE, 0, 255)):
        Image.fromarray(values.astype(np.uint8)).save(tmp_path / "mask.png")
        with pytest.raises(InputError, match="an ambiguous mask"):
            read_mask(tmp_path / "mask.png")


@pytest.mark.parametrize(
    ("values", "marked"),
    [([0, 1, 40], [0, 1, 1]), ([0, 3, 255], [0, 1, 0]), ([0, 0.2, 0.2], [0, 0, 0]),
     ([0.1, 0.5, 0.9], [0, 1, 1]), ([255, 0, 255], [1, 0, 1])],
)  # fmt: skip
def test_a_mask_from_python_holds_ids_or_probabilities(values, marked):
    np.testing.assert_array_equal(marked_in(np.array([values] * 3)), [marked] * 3)


@pytest.mark.parametrize(("first", "white"), [(np.uint16(4095), 4095), (np.uint8(200), 2047)])
def test_another_set_of_scans_is_read_at_the_models_scale_if_it_has_one(tmp_path, first, white):
    for name, peak in (("own", first), ("darker", np.uint16(2000))):
        Image.fromarray(np.full((8, 8), peak)).save(tmp_path / f"{name}.png")
        rows = (f"{name}.png,{split},{label},1" for split in SPLITS for label in "ab")
        write(tmp_path / f"{name}.csv", ["image,split,label,c", *rows])
    own = load_one(str(tmp_path / "own.csv"), Options(8))
    darker = load_beside(str(tmp_path / "darker.csv"), own.record).dataset
    assert darker.splits["test"].images.mean() == pytest.approx(255 * 2000 / white, abs=1)
