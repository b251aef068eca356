"""The bytes of raw floats in a TFRecord are never taken for the values."""

import numpy as np
import pytest
import tensorflow as tf

from graphkit import InputError
from graphkit.imported.data.containers import raw_float_type
from support.imported import everything


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_raw_floats_need_their_type(tmp_path, dtype):
    values, path = np.random.default_rng(0).normal(size=(3, 16)).astype(dtype), tmp_path / "a.tfrec"
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in values:
            example = tf.train.Example()
            example.features.feature["x"].bytes_list.value.append(row.tobytes())
            writer.write(example.SerializeToString())
    with pytest.raises(InputError, match=f"data.fields.x.dtype={dtype}"):
        everything(path, "x")
    assert (everything(path, "x", overrides=[f"data.fields.x.dtype={dtype}"])["x"] == values).all()


def test_pictures_do_not_pass_for_floats():
    rng = np.random.default_rng(0)
    for _ in range(2000):
        levels = rng.normal(rng.uniform(0, 255), rng.uniform(0, 60), 64 * rng.integers(1, 9))
        assert raw_float_type(levels.clip(0, 255).astype(np.uint8).tobytes()) is None
