"""What the shim does that a recording cannot show: leniency, refusals, and tidying up."""

import sys

import pytest
import tensorflow.compat.v1 as tf
from absl import flags
from tensorflow.python.data.ops import dataset_ops

from graphkit.tf1_shim.behaviour import tensorflow_1
from graphkit.tf1_shim.contrib.learn.mnist import read_data_sets
from graphkit.tf1_shim.estimators import estimator_api
from graphkit.tf1_shim.old_flags import lenient_flags
from graphkit.tf1_shim.overlay import replaced
from graphkit.tf1_shim.tensor_habits import tensor_habits


def test_flags_take_the_uses_of_early_versions(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py", "--steps=3", "--other"])
    values = flags.FlagValues()
    with lenient_flags():
        flags.DEFINE_integer("rate", 0.5, "", flag_values=values)
        flags.DEFINE_integer("steps", 1, "", flag_values=values)
        assert values._parse_flags() == ["--other"]
        values.sizes = [1, 2]
        assert values.flag_values_dict() == {"rate": 0.5, "steps": 3, "sizes": [1, 2]}
        with pytest.raises(flags.IllegalFlagValueError):
            values(["train.py", "--steps=many"])
    with pytest.raises(flags.UnrecognizedFlagError):
        values.later = 1


def test_unknown_dimensions_differ_only_for_a_whole_program():
    first, second = tf.TensorShape([None, 2]), tf.TensorShape([None, 2])
    assert tf.TensorShape not in dict(tensor_habits(whole_program=False))
    with replaced(tf.TensorShape, dict(tensor_habits(whole_program=True))[tf.TensorShape]):
        assert [first == second, first != second, first[1:] == [2]] == [False, True, True]
        assert eval("a == b", {"a": first, "b": second, "__name__": "tensorflow.python"})
    assert first == second


def test_datasets_are_of_version_2_again_afterwards():
    with tensorflow_1():
        assert dataset_ops.Dataset is dataset_ops.DatasetV1
    assert dataset_ops.Dataset is dataset_ops.DatasetV2


def test_missing_mnist_files_are_named_with_their_folder(tmp_path):
    (tmp_path / "train-images-idx3-ubyte.gz").touch()
    with pytest.raises(FileNotFoundError, match=f"Fetch train-labels-idx1.*t10k.* in {tmp_path}"):
        read_data_sets(str(tmp_path))


@pytest.mark.slow
def test_a_strategy_over_a_cluster_is_refused(monkeypatch):
    monkeypatch.setenv("TF_CONFIG", '{"cluster": {"worker": ["a", "b"]}}')
    with pytest.raises(NotImplementedError, match="over a cluster"):
        estimator_api().RunConfig(train_distribute=tf.distribute.OneDeviceStrategy("/cpu:0"))
