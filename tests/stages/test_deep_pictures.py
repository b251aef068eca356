"""The built-in stages see all that a deep or transparent picture holds, or refuse it."""

import numpy as np
import pytest
from PIL import Image

from graphkit import InputError
from graphkit.formats.images import read_rgb
from graphkit.stage.settings import fit_to_data
from support import deeplab
from support.cli import graphkit, train

RAMP = np.arange(24 * 32).reshape(24, 32) / (24 * 32 - 1)


def thermal(root, low, high, dtype, suffix):
    """A segmentation set whose pictures are ramps from `low` to `high`."""
    for file in (deeplab.write_folder(root) / "images").iterdir():
        file.unlink()
        Image.fromarray((low + RAMP * (high - low)).astype(dtype)).save(file.with_suffix(suffix))
    return root


@pytest.mark.parametrize(
    ("low", "high", "dtype", "suffix", "margin"),
    [
        (7700, 7910, "u2", ".png", 0.1),
        (-1000, 400, "i4", ".tif", 0.1),
        (0, 1, "f4", ".tif", 0),
        (0, 65535, "u2", ".png", 0),
    ],
)
def test_deeplab_spreads_its_pictures_over_the_levels(tmp_path, low, high, dtype, suffix, margin):
    config = deeplab.make_stage(
        "deeplab", data=[thermal(tmp_path, low, high, dtype, suffix)]
    ).config
    image = fit_to_data(config).training_data().train.whole(0)["images"]
    np.testing.assert_allclose(image[..., 0], 255 * (RAMP + margin) / (1 + 2 * margin), atol=3)


@pytest.mark.slow
def test_deeplab_predicts_with_its_levels_and_refuses_what_lies_outside(tmp_path):
    data = thermal(tmp_path / "data", 7700, 7910, "u2", ".png")
    train("deeplab", tmp_path / "run", *deeplab.TINY_FLAGS, "--data", data, "--steps", 1)
    graphkit("predict", tmp_path / "run", data / "images", "--output", tmp_path / "out")
    hot = thermal(tmp_path / "hot", 9000, 9200, "u2", ".png") / "images"
    said = graphkit("predict", tmp_path / "run", hot, "--output", tmp_path / "hot_out", status=2)
    assert "data.levels [7679.0, 7931.0]" in said.stderr


def test_a_stage_without_the_keys_keeps_the_high_byte_or_refuses(tmp_path):
    Image.fromarray((RAMP * 65535).astype("u2")).save(tmp_path / "wide.png")
    assert (read_rgb(tmp_path / "wide.png")[..., 2] == (RAMP * 65535).astype("u2") >> 8).all()
    Image.fromarray((RAMP * 4095).astype("u2")).save(tmp_path / "narrow.png")
    Image.fromarray(RAMP.astype("f4")).save(tmp_path / "unit.tif")
    for name in ("narrow.png", "unit.tif"):
        with pytest.raises(InputError, match="would lose most of the picture"):
            read_rgb(tmp_path / name)
    Image.fromarray(np.uint8([[[0, 0, 0, 255], [0, 0, 0, 0]]])).save(tmp_path / "drawing.png")
    assert read_rgb(tmp_path / "drawing.png")[0, :, 0].tolist() == [0, 255]
