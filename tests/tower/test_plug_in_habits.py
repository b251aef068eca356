"""What TensorFlow 1 code does by habit: regularisers, reused names, loose types."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

import graphkit as library
from graphkit import layers
from graphkit.data.batches import cast_exactly, stack_examples
from graphkit.testing import check_stage
from support import toy
from support.cli import graphkit_json, logged, sets, stored, train
from support.switched import NAMED, REGULARISED


@pytest.mark.parametrize(("towers", "accumulate"), [(1, 1), (2, 2)])
@pytest.mark.parametrize("way", ["variable", "scope", "collection", "added by the stage"])
def test_a_regulariser_counts_once(tmp_path, way, towers, accumulate):
    split = ["--towers", towers, "--accumulate", accumulate, "--batch-size", 4 // accumulate]
    train(REGULARISED, tmp_path, "--steps", 1, *split, *sets(fault=way))
    loss, gradient, by_table = toy.numpy_gradients(toy.W0, np.zeros(5), 0, 4)
    w = toy.W0 - 0.05 * gradient
    np.testing.assert_allclose(stored(tmp_path)["w"], w, atol=1e-6)
    (line,), (validation,) = logged(tmp_path), logged(tmp_path, "val")
    assert line["loss"] == pytest.approx(loss, 1e-6)
    expected, *_ = toy.numpy_gradients(w, -0.1 * by_table, 0, toy.COUNT)
    assert validation["loss"] == pytest.approx(expected, 1e-5)
    term = None if way == "added by the stage" else pytest.approx(0.01 * toy.W0 @ toy.W0)
    assert line.get("regularization") == term


def test_each_part_of_a_partitioned_variable_is_regularised(tmp_path):
    train(REGULARISED, tmp_path, "--steps", 1, "--towers", 2, *sets(fault="partitioned"))
    assert logged(tmp_path)[0]["regularization"] == pytest.approx(0.01 * (toy.W0 @ toy.W0 + 4))
    np.testing.assert_allclose(stored(tmp_path)["parts/part_1"], [1 - 0.05 * 0.02] * 2)


@pytest.mark.parametrize("reuse", ["", " with True", " with AUTO_REUSE"])
@pytest.mark.parametrize(
    ("kind", "warning"),
    [("layer", "so they share twin/weights, twin/biases"), ("dropout", "both named twin")],
)
def test_one_name_used_twice_is_shared_and_warned_of_unless_reuse_is_on(
    tmp_path, kind, warning, reuse
):
    options = ["--towers", 2, "--recompute", *sets(fault=kind + reuse)]
    said = train(NAMED, tmp_path, "--steps", 1, *options).stderr
    assert logged(tmp_path)[0]["gap"] == 0
    assert (said.count(warning), said.count("Warning")) == ((0, 0) if reuse else (1, 1))
    findings = graphkit_json("inspect-graph", "--stage", NAMED, "--check", *options)["findings"]
    assert [warning in finding["message"] for finding in findings] == ([] if reuse else [True])


def test_a_stage_that_shares_without_reuse_still_conforms():
    check_stage(NAMED, library.Settings(values={"fault": "layer"}))


def test_a_script_is_warned_of_tied_layers_too(caplog):
    def tower(index):
        x = tf.ones([1, 2])
        return [layers.dense(library.Context(), x, 2, name) for name in ("a", "b", "b")]

    with tf.Graph().as_default():
        library.build_towers(tower, ["/cpu:0", "/cpu:1"])
    assert caplog.text.count("so they share b/weights, b/biases.") == 1


@pytest.mark.parametrize(
    ("values", "dtype", "message"),
    [
        ([0.4, 0.9], "uint8", "holds 0.4, which the declared uint8 would turn into 0"),
        ([300, -1], "uint8", "holds 300, which the declared uint8 would turn into 44"),
        (np.array([7, -1]), "uint8", "holds -1, which the declared uint8 would turn into 255"),
        ([1.0, np.nan], "int32", "holds nan"),
        ([2**31, 0], "int32", "would turn into -2147483648"),
        ([0.0, 0.2], "bool", "holds 0.2"),
        ([1e5, 0], "float16", "would turn into inf"),
        ([1j, 0], "float32", "would turn into 0"),
        (["cat", "dog"], "int32", "not numbers"),
    ],
)
def test_a_value_that_its_field_cannot_hold_is_named(values, dtype, message):
    fields, examples = {"v": library.Field((2,), dtype)}, [{"v": [1, 0]}, {"v": values}]
    with pytest.raises(library.InputError, match=f"row-7: field 'v' .*{message}"):
        stack_examples(fields, examples, toy.Rows(None), [3, 7])


def test_a_cast_to_integers_passes_exactly_when_python_finds_every_value_in_range():
    rng, passed = np.random.default_rng(0), 0
    for _ in range(500):
        source, target = rng.choice(["i2", "i8", "u4", "f4", "f8"]), rng.choice(["u1", "i1", "i2"])
        values = (rng.integers(-150, 600, 2) / rng.choice([1, 1, 2])).astype("f8")
        values = (np.abs(values) if source == "u4" else values).astype(source)
        limits = np.iinfo(target)
        if all(v % 1 == 0 and limits.min <= v <= limits.max for v in values.tolist()):
            cast = cast_exactly(values, target, "x")
            assert cast.dtype == target and cast.tolist() == values.tolist()
            passed += 1
        else:
            with pytest.raises(library.InputError):
                cast_exactly(values, target, "x")
    assert 100 < passed < 400


def test_rounding_to_float32_and_masks_of_0_and_255_pass():
    assert cast_exactly([0.1, np.inf], "float32", "x").tolist() == [np.float32(0.1), np.inf]
    for mask in ([0, 255], [0.0, 255.0]):
        assert cast_exactly(mask, "bool", "x").tolist() == [False, True]


def test_a_model_is_not_fed_fractions_as_bytes(trained_run, blobs):
    signature = library.Signature("same", {"image": ((2,), "uint8")}, lambda inputs, _: inputs)
    with library.load_model(trained_run(blobs)) as model:
        assert model.run(signature, {"image": [3.0, 255.0]})["image"].tolist() == [3, 255]
        with pytest.raises(library.InputError, match=r"'image' holds 0\.4"):
            model.run(signature, {"image": np.array([0.4, 0.9])})
