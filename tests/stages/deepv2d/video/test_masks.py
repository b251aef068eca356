"""Masks as people save them."""

import numpy as np
import pytest
from PIL import Image

from graphkit import InputError
from graphkit.notices import collected
from graphkit.stages.deepv2d.data.readers.footage import ImageSequence, list_frame_files
from graphkit.stages.deepv2d.data.readers.masks import Masks
from graphkit.stages.deepv2d.data.readers.movie import Movie
from support.videos import encode, save_frames

SIZE = (48, 64)
NAMES = ["a2", "a10", "b.1"]
BLANK = np.zeros((3, *SIZE, 3), np.uint8)
ROWS, COLUMNS = np.indices(SIZE)
#: A disc off the middle, whose edge crosses JPEG's blocks.
OUT = np.hypot(ROWS - 30, COLUMNS - 19) < 13
GREY = np.uint8(255 * ~OUT)
PHOTO = np.random.default_rng(0).integers(20, 256, (*SIZE, 3), np.uint8)


@pytest.fixture
def footage(tmp_path):
    return ImageSequence(list_frame_files(save_frames(tmp_path / "frames", BLANK, NAMES)))


def saved(path, values, **options):
    path.parent.mkdir(exist_ok=True)
    picture = values if isinstance(values, Image.Image) else Image.fromarray(values)
    picture.save(path, **options)
    return path


def with_palette(indices, colours):
    picture = Image.fromarray(np.uint8(indices))
    picture.putpalette(colours)
    return picture


def turned_by_exif():
    exif = Image.Exif()
    exif[0x0112] = 6  # a viewer turns it clockwise
    return {"exif": exif}


def stripe(number):
    """Return a mask that is black only in the row `number`."""
    return np.uint8(255 * (number != ROWS))


SAVED_AS = {
    "grey.png": (GREY, {}),
    "one bit.png": (~OUT, {}),
    "zero and one.png": (np.uint8(~OUT), {}),
    "labels.png": (np.uint8(~OUT * np.where(COLUMNS < 40, 1, 255)), {}),
    "video range.png": (np.uint8(np.where(OUT, 16, 235)), {}),
    "sixteen bits.png": (np.uint16(65535 * ~OUT), {}),
    "sixteen bits of one.png": (np.uint16(~OUT), {}),
    "float.tif": (np.float32(~OUT), {}),
    "palette.png": (with_palette(~OUT, [0, 0, 0, 0, 0, 128]), {}),
    "white first.gif": (with_palette(OUT, [255, 255, 255, 0, 0, 0]), {}),
    "opaque.png": (np.dstack([GREY] * 3 + [GREY | 255]), {}),
    "cut out.png": (np.dstack([PHOTO, GREY]), {}),
    "paint on a clear layer.png": (np.dstack([0 * PHOTO, ~GREY]), {}),
    "painted photo.png": (PHOTO[..., 0] * ~OUT, {}),
    "noisy.jpg": (GREY, {"quality": 40}),
    "turned.jpg": (np.rot90(GREY), turned_by_exif()),
    "twice the size.png": (GREY.repeat(2, 0).repeat(2, 1), {}),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_black_is_left_out_however_the_mask_is_saved(tmp_path, footage, name):
    values, options = SAVED_AS[name]
    left_out = Masks(saved(tmp_path / name, values, **options), footage).left_out(NAMES, SIZE)
    np.testing.assert_array_equal(left_out(2), OUT)


@pytest.mark.parametrize("size", [(12, 16), (35, 47), (90, 120), (30, 100)])
def test_resizing_leaves_out_exactly_the_pixels_that_touch_black(tmp_path, footage, size):
    black = np.random.default_rng(1).random(SIZE) < 0.02

    def overlaps(new, old):
        first, second = np.indices((new, old))
        return (first * old < (second + 1) * new) & (second * new < (first + 1) * old)

    expected = overlaps(size[0], SIZE[0]) @ black @ overlaps(size[1], SIZE[1]).T
    masks = Masks(saved(tmp_path / "mask.png", ~black), footage)
    np.testing.assert_array_equal(masks.left_out(NAMES, size)(0), expected)


@pytest.mark.parametrize(
    ("name", "values", "said"),
    [
        ("mask.png", GREY.T, "48x64.*64x48"),
        ("mask.png", 0 * GREY, "black all over"),
        ("mask.jpg", PHOTO // 64, "black all over"),
    ],
)
def test_a_useless_mask_is_refused_at_once(tmp_path, footage, name, values, said):
    with pytest.raises(InputError, match=f"{name}.*{said}"):
        Masks(saved(tmp_path / name, values), footage)


def test_a_mask_without_black_gets_a_warning(tmp_path, footage):
    with collected() as notices:
        Masks(saved(tmp_path / "mask.png", GREY | 255), footage)
    assert "leaves nothing out" in str(notices)


@pytest.mark.parametrize(
    "files",
    [
        ["a2.png.png", "a10.png.png", "b.1.png.png", "a0.png.png"],
        ["A2.bmp", "a10.png", "b.1.png", "a0.png"],
        ["mask8.png", "mask9.png", "mask10.png"],
    ],
)
def test_a_folder_gives_each_frame_its_own_mask(tmp_path, footage, files):
    for number, name in enumerate(files):
        saved(tmp_path / "masks" / name, stripe(number))
    left_out = Masks(tmp_path / "masks", footage).left_out(NAMES, SIZE)
    assert [np.flatnonzero(left_out(n)[:, 0]).tolist() for n in range(3)] == [[0], [1], [2]]


def test_a_frame_without_a_mask_is_named_at_once(tmp_path, footage):
    for name in ("a2", "b.1", "c"):
        saved(tmp_path / f"masks/{name}.png", GREY)
    with pytest.raises(InputError, match="none named after a10"):
        Masks(tmp_path / "masks", footage)


def test_a_movies_masks_may_count_from_one(tmp_path):
    for number in range(3):
        saved(tmp_path / f"masks/{number + 1:06}.png", stripe(number))
    masks = Masks(tmp_path / "masks", Movie(encode(tmp_path / "a.mp4", BLANK)))
    assert masks.left_out(["000000", "000001", "000002"], SIZE)(1)[1].all()
    with pytest.raises(InputError, match="3 masks for 4 frames"):
        masks.left_out(["000000", "000001", "000002", "000003"], SIZE)
