import pickle
import shutil
import zipfile

import h5py
import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.errors import InputError
from graphkit.weights import graphs
from graphkit.weights.reader import open_weights
from graphkit.weights.roles import guess_role
from support.foreign import save_checkpoint

VALUES = {"a/weights": np.arange(6, dtype=np.float32).reshape(2, 3), "b": np.int64(7)}


def assert_holds(path, values=VALUES):
    weights = open_weights(path)
    assert list(weights) == list(values)
    for name, value in values.items():
        np.testing.assert_array_equal(weights[name], value, strict=True)


@pytest.mark.parametrize("version", [tf.train.SaverDef.V1, tf.train.SaverDef.V2])
@pytest.mark.parametrize("sharded", [False, True])
def test_every_file_of_a_moved_checkpoint_opens_it(tmp_path, version, sharded):
    save_checkpoint(tmp_path / "old/net.v1-5", VALUES, write_version=version, sharded=sharded)
    folder = (tmp_path / "old").rename(tmp_path / "ré [1] ?")
    for path in (folder, folder / "net.v1-5", *folder.iterdir()):
        assert_holds(path)
        assert open_weights(path).path == folder / "net.v1-5"


@pytest.mark.parametrize("version", [tf.train.SaverDef.V1, tf.train.SaverDef.V2])
def test_a_missing_shard_is_noticed(tmp_path, version):
    prefix = save_checkpoint(tmp_path / "net", VALUES, write_version=version, sharded=True)
    next(tmp_path.glob("*00001-of-00002")).unlink()
    with pytest.raises(InputError, match="one of 2 shards"):
        open_weights(prefix)


def test_a_folder_means_the_checkpoint_that_its_state_file_names_or_else_the_last(tmp_path):
    for step in (10, 9):
        save_checkpoint(tmp_path / f"net-{step}", {"step": np.int64(step)})
    assert open_weights(tmp_path)["step"] == 9
    (tmp_path / "checkpoint").unlink()
    assert open_weights(tmp_path)["step"] == 10


def test_another_programs_json_beside_a_checkpoint_is_left_alone(tmp_path):
    prefix = save_checkpoint(tmp_path / "model", VALUES)
    (tmp_path / "model.json").write_text('{"class_name": "Sequential"}')
    assert_holds(prefix)


def test_keras_weights_come_in_their_listed_order_under_their_layer(tmp_path):
    with h5py.File(tmp_path / "net.h5", "w") as file:
        file.attrs["layer_names"] = [b"input", b"crf"]
        file.create_group("input").attrs["weight_names"] = []
        file["crf/crf_1/spatial:0"], file["crf/crf_1/bilateral:0"] = np.ones(2), np.zeros(2)
        file["crf"].attrs["weight_names"] = [b"crf_1/spatial:0", b"crf_1/bilateral:0"]
    assert_holds(tmp_path / "net.h5", {"crf/spatial": np.ones(2), "crf/bilateral": np.zeros(2)})


def test_a_compressed_big_endian_npz_with_tensor_names_opens(tmp_path):
    np.savez_compressed(
        tmp_path / "net.npz", **{"a/weights:0": VALUES["a/weights"].astype(">f4")}, b=7
    )
    assert_holds(tmp_path / "net.npz")


def test_h5_data_in_other_files_is_not_read(tmp_path):
    (tmp_path / "other").write_bytes(bytes(8))
    with h5py.File(tmp_path / "net.h5", "w") as file:
        file.create_dataset("w", (2,), "f4", external=[(str(tmp_path / "other"), 0, 8)])
    with pytest.raises(InputError, match="another file"):
        open_weights(tmp_path / "net.h5")


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("name", ["plain.ckpt", "arrays.npz", "caffe.npy", "torch.pt"])
def test_pickles_are_refused_unopened(tmp_path, name):
    path, trap = tmp_path / name, Touches(tmp_path / "ran")
    if name == "arrays.npz":
        np.savez(path, w=np.array([trap]))
    elif name == "caffe.npy":
        np.save(path, {"w": trap})
    elif name == "torch.pt":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("archive/data.pkl", pickle.dumps(trap))
    else:
        path.write_bytes(pickle.dumps(trap))
    with pytest.raises(InputError, match=f"{name} holds a pickle"):
        dict(open_weights(path))
    assert not trap.path.exists()


def test_a_frozen_graph_gives_the_values_of_its_checkpoint(shared):
    folder = shared / "data/tf1_artifacts"
    frozen = open_weights(folder / "frozen/regression.pb")
    assert {n: abs(float(v)) for n, v in frozen.items()} == pytest.approx(
        {"W": 0.213962, "b": 1.049525}, abs=1e-6
    )


def test_a_data_file_without_its_index_says_so(tmp_path):
    save_checkpoint(tmp_path / "a/net", VALUES)
    shutil.copy(tmp_path / "a/net.data-00000-of-00001", tmp_path)
    with pytest.raises(InputError, match=r"without net\.index"):
        open_weights(tmp_path / "net.data-00000-of-00001")


def test_graphs_past_the_limits_are_refused(tmp_path, monkeypatch):
    for name, start, limit in [("a.pb", b"\n\x05", 2**31), ("a.pbtxt", b"node {", 2**28 + 1)]:
        with (tmp_path / name).open("wb") as file:
            file.write(start)
            file.truncate(limit)  # sparse
        with pytest.raises(InputError, match=f"{name} has {limit:,} bytes"):
            open_weights(tmp_path / name)
    monkeypatch.setattr(graphs, "MAX_NODES", 1)
    (tmp_path / "b.pbtxt").write_text('node { name: "a" op: "NoOp" } node { name: "b" op: "NoOp" }')
    with pytest.raises(InputError, match="has 2 nodes"):
        open_weights(tmp_path / "b.pbtxt")


def test_roles_are_guessed_from_names():
    roles = {
        "conv/weights": "weight",
        "conv/weights/Adam_1": "slot",
        "conv/weights/ExponentialMovingAverage": "average",
        "bn/moments/Squeeze/ExponentialMovingAverage": "statistic",
        "bn/moving_variance": "statistic",
        "beta1_power": "slot",
        "optimizer_weights/Variable_3": "slot",
        "train/global_step": "step",
    }
    assert {name: guess_role(name, roles) for name in roles} == roles
