"""Files that claim too much, work that will not fit, and disks that fill up."""

import io
import resource
import shutil
import tempfile
import zipfile
from contextlib import contextmanager

import h5py
import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from numpy.lib import format as npy

import graphkit as library
from graphkit.imported.data import columns
from graphkit.stages.deepv2d.data.readers.recordings import read_depth
from graphkit.stages.deepv2d.video.tracking.spool import Spool
from support.cli import graphkit, train
from support.faulty import FAULTY
from support.imported import arrays, fit, function, write

LINE = "out = x * tf.get_variable('w', [])\nreturn {'loss': tf.reduce_mean(out**2), 'out': out}"
WIDE = """
import tensorflow.compat.v1 as tf, graphkit
from support.faulty import Faulty
class Wide(Faulty):
    def signature(self):
        def build(inputs, context):
            return {"y": tf.gather(tf.get_variable("table", [600_000, 1000]), inputs["id"])}
        return graphkit.Signature("y", {"id": ((None,), "int32")}, build)
"""


def header(shape):
    content = io.BytesIO()
    npy.write_array_header_1_0(content, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return content.getvalue() + bytes(64)


def claiming(path, shape):
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("x", shape, "f", chunks=True)
    elif path.suffix == ".npz":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("x.npy", header(shape))
    else:
        path.write_bytes(header(shape))
    return path


@pytest.fixture
def stage(tmp_path):
    return function(tmp_path, LINE, "x")


@pytest.mark.parametrize("shape", [(3_000_000_000, 3), (8, 1_000_000_000)])
@pytest.mark.parametrize("name", ["x.h5", "x.npz", "x.npy"])
def test_a_small_file_that_claims_a_huge_array_is_named(tmp_path, stage, name, shape):
    file = claiming(tmp_path / name, shape)
    results = [fit(stage, tmp_path, data=file, status=2)]
    if name != "x.npy":
        results.append(graphkit("inspect-graph", file, status=2))
    for result in results:
        assert (
            f"{file} has " in result.stderr and f"claims the shape {list(shape)}" in result.stderr
        )


def test_the_limit_is_on_all_that_is_read_and_on_nothing_else(tmp_path, stage):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["x"] = np.ones((8, 3), "f")
        for number in range(9):
            file.create_dataset(f"unwritten{number}", (8, 2_000_000), "f", chunks=True)
    fit(stage, tmp_path, data=tmp_path / "data.h5")
    assert "576.0 MB in all" in graphkit("inspect-graph", tmp_path / "data.h5", status=2).stderr


def test_a_depth_map_that_claims_too_much_is_named(tmp_path):
    with pytest.raises(library.InputError, match=r"x\.npy"):
        read_depth(claiming(tmp_path / "x.npy", (900_000, 900_000)))


def test_unpacking_is_announced_and_has_limits(tmp_path, stage, monkeypatch):
    file = tmp_path / "packed.npz"
    np.savez_compressed(file, x=np.zeros((250_000, 2), "f"))
    monkeypatch.setattr(columns, "_ANNOUNCED_BYTES", 10**6)
    said = fit(stage, tmp_path, *["--set", "validation.examples=8"], data=file).stderr
    assert f"so 2.0 MB are unpacked to {tempfile.gettempdir()}" in said

    usage = shutil.disk_usage(tmp_path)._replace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    said = fit(stage, tmp_path, data=file, steps=2, status=1).stderr
    assert "takes 2.0 MB" in said and "has 1.0 MB free" in said and "TMPDIR" in said
    monkeypatch.setattr(columns, "MAX_UNPACKED_BYTES", 10**6)
    assert "over the limit of 1.0 MB" in fit(stage, tmp_path, data=file, steps=2, status=2).stderr


@pytest.mark.parametrize("suffix", ["pb", "onnx", "tflite"])
def test_an_export_past_two_gigabytes_is_refused_before_any_weight_is_read(tmp_path, suffix):
    train(FAULTY, tmp_path / "run")  # which lacks the table, so reading it would fail otherwise
    wide = f"{write(tmp_path / 'wide.py', WIDE)}:Wide"
    output = tmp_path / f"model.{suffix}"
    said = graphkit("export-ckpt", tmp_path / "run", "--stage", wide, "--output", output, status=2)
    assert "need 2.4 GB of weights" in said.stderr and "saved-model" in said.stderr


def test_so_is_another_programs_graph(tmp_path):
    with tf.Graph().as_default():
        table = tf.get_variable("table", [600_000, 1000])
        tf.gather(table, tf.placeholder(tf.int32, [None], "id"), name="y")
        tf.train.export_meta_graph(str(tmp_path / "model.meta"))
    words = ["--graph", tmp_path / "model.meta", "--outputs", "y", "--output", tmp_path / "out.pb"]
    said = graphkit("export-ckpt", arrays(tmp_path / "weights.npz"), *words, status=2).stderr
    assert "need 2.4 GB of weights" in said


def test_an_export_without_room_is_refused_before_it_is_written(tmp_path, monkeypatch):
    weights = arrays(tmp_path / "weights.npz", w=np.zeros(1000, "f"))
    usage = shutil.disk_usage(tmp_path)._replace(free=3000)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    said = graphkit("export-ckpt", weights, "--output", tmp_path / "w.h5", status=1).stderr
    assert f"takes 4.0 kB, and {tmp_path} has 3.0 kB free" in said


@contextmanager
def files_up_to(size):
    """Writing past `size` fails as on a full disk: Python ignores the signal that comes with it."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_is_named_by_its_folder(tmp_path, stage):
    fit(stage, tmp_path)
    large, output = arrays(tmp_path / "large.npz", x=np.ones((4000, 3), "f")), tmp_path / "out"
    output.mkdir()
    with files_up_to(4000):
        predicted = graphkit("predict", tmp_path / "run", large, "--output", output, status=1)
        evaluated = graphkit("evaluate", tmp_path / "run", "--output", output, status=1)
        with pytest.raises(OSError) as spooled:
            Spool().append(bytes(8000))
    for result in (predicted, evaluated):
        assert f"No space left in {output}." in result.stderr
    assert spooled.value.filename == tempfile.gettempdir()


@pytest.mark.parametrize("room", [500, 100_000, 300_000])
@pytest.mark.parametrize("suffix", ["h5", "npz"])
def test_a_disk_that_fills_during_an_export_is_named(tmp_path, suffix, room):
    weights = arrays(tmp_path / "weights.npz", **{f"w{n}": np.ones(999, "f") for n in range(100)})
    with files_up_to(room):
        result = graphkit("export-ckpt", weights, "--output", tmp_path / f"w.{suffix}", status=1)
    assert f"No space left for {tmp_path}" in result.stderr and list(tmp_path.iterdir()) == [
        weights
    ]
