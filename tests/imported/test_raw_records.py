"""The bytes of raw numbers in a TFRecord are never taken for the values."""

import numpy as np
import pytest
import tensorflow as tf

from graphkit import InputError
from graphkit.imported.data.containers import wider_type
from support.imported import everything

_rng = np.random.default_rng(0)
ARRAYS = [
    _rng.normal(size=(3, 16)).astype("f4"),
    _rng.normal(size=(3, 16)),
    _rng.integers(0, 256, (3, 16)).astype("f8"),
    _rng.random((10, 4), "f4") * np.arange(10, dtype="f4")[:, None],
    np.eye(10, dtype="f4"),
    _rng.integers(0, 5000, (3, 20)),
    _rng.integers(0, 5000, (3, 20), "i4"),
    _rng.integers(-1000, 3000, (3, 64), "i2"),
]


@pytest.mark.parametrize("values", ARRAYS, ids=lambda values: values.dtype.name)
def test_raw_numbers_need_their_type(tmp_path, values):
    dtype, path = values.dtype.name, tmp_path / "a.tfrec"
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in values:
            example = tf.train.Example()
            example.features.feature["x"].bytes_list.value.append(row.tobytes())
            writer.write(example.SerializeToString())
    with pytest.raises(InputError, match=f"data.fields.x.dtype={dtype}"):
        everything(path, "x")
    assert (everything(path, "x", overrides=[f"data.fields.x.dtype={dtype}"])["x"] == values).all()


def test_pictures_do_not_pass_for_wider_numbers():
    rng = np.random.default_rng(0)
    for _ in range(2000):
        levels = rng.normal(rng.uniform(0, 255), rng.uniform(0, 60), 64 * rng.integers(1, 9))
        assert wider_type(levels.clip(0, 255).astype(np.uint8).tobytes()) is None
