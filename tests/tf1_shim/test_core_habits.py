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
from graphkit.tf1_shim.old_signatures import nn_functions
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


def test_a_whole_program_seeds_a_random_op_by_the_number_of_ops_before_it():
    def seeds(whole_program):
        with tensorflow_1(whole_program), tf.Graph().as_default():
            tf.set_random_seed(1)
            shape = tf.identity(tf.constant([2]))
            return tf.random_uniform(shape, maxval=9, dtype=tf.int32).op.get_attr("seed2")

    assert seeds(whole_program=True) == 4  # as on 1.15
    assert seeds(whole_program=False) == 0


def test_only_a_stage_may_pass_labels_and_then_logits_by_position():
    name = "sigmoid_cross_entropy_with_logits"
    with tf.Graph().as_default(), tf.Session() as session:
        logits = tf.Variable([0.0])
        session.run(logits.initializer)
        loss = nn_functions(whole_program=False)[name](tf.ones(1), logits)
        assert session.run(loss) == pytest.approx([0.693147])
        with pytest.raises(ValueError, match="logits came first"):
            nn_functions(whole_program=True)[name](tf.ones(1), logits)
