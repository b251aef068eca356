"""A user's data whose examples vary in size or hold strings, from its files to an export."""

import io
import json
import pickle

import h5py
import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from PIL import Image

from graphkit import InputError
from graphkit.formats import scratch
from graphkit.imported.data import records
from graphkit.imported.running import write_outputs
from support.cli import assert_same_run, graphkit, graphkit_json, logged, sets, stored, train
from support.imported import SGD, everything, fit, function, predicted, sources, write

TOKENS = [[1], [2, 3, 1], [], [4, 4]]
PADDED = [[1, 0, 0], [2, 3, 1], [0, 0, 0], [4, 4, 0]]
TEXTS = ["one", "größe", "", "a\tb"]
BAG = """
table = tf.get_variable("table", initializer=np.arange(5, dtype="f"))
each = tf.gather(table, tokens) * tf.sequence_mask(tokens_length, tf.shape(tokens)[1], tf.float32)
total = tf.reduce_sum(each, 1) + tf.cast(tf.equal(text, "one"), tf.float32)
return {"loss": tf.reduce_mean(total), "total": total, "each": each, "echo": tf.identity(text)}
"""


def fill(feature, values):
    values = [v.encode() if isinstance(v, str) else v for v in values]
    kinds = {bytes: feature.bytes_list, float: feature.float_list, int: feature.int64_list}
    if values:
        kinds[type(values[0])].value.extend(values)


def as_records(path, rows, steps=(), compression=None):
    """`rows` hold a list of values by key; under the keys in `steps`, a list of such lists."""
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for row in rows:
            record = tf.train.SequenceExample()
            for key, values in row.items():
                if key in steps:
                    for step in values:
                        fill(record.feature_lists.feature_list[key].feature.add(), step)
                else:
                    fill(record.context.feature[key], values)
            writer.write(record.SerializeToString())
    return path


def sentences(path, **options):
    rows = [{"tokens": ids, "text": [text]} for ids, text in zip(TOKENS, TEXTS, strict=True)]
    return as_records(path, rows, **options)


def as_sequences(folder):
    pairs = zip(TOKENS, TEXTS, strict=True)
    rows = [{"tokens": [[token] for token in ids], "text": [text]} for ids, text in pairs]
    return as_records(folder / "a.tfrecord", rows, steps=["tokens"])


def as_h5(folder):
    with h5py.File(folder / "a.h5", "w") as file:
        file["text"] = TEXTS
        tokens = file.create_dataset("tokens", [4], h5py.vlen_dtype("int64"))
        for row, ids in enumerate(TOKENS):
            tokens[row] = ids
    return folder / "a.h5"


def as_lines(folder, tokens=TOKENS, texts=TEXTS, name="a.jsonl"):
    rows = [{"tokens": ids, "text": text} for ids, text in zip(tokens, texts, strict=True)]
    return write(folder / name, "\n".join(map(json.dumps, rows)))


def as_dataset(folder):
    text = f"""
    import graphkit

    class Mine(graphkit.Dataset):
        def __len__(self):
            return 4

        def example(self, index, rng):
            return {{"tokens": {TOKENS}[index], "text": {TEXTS}[index]}}
    """
    return write(folder / "mine.py", text).with_name("mine.py:Mine")


def png(level, size=4):
    Image.fromarray(np.full((size, size, 3), level, np.uint8)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def npy_bytes(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def tensor_bytes(array):
    return tf.make_tensor_proto(array).SerializeToString()


KINDS = {
    "records": lambda folder: sentences(folder / "a.tfrecord"),
    "gzip": lambda folder: sentences(folder / "a-0-of-1.gz", compression="GZIP").parent,
    "zlib": lambda folder: sentences(folder / "a.tfrecord", compression="ZLIB"),
    "sequences": as_sequences,
    "h5": as_h5,
    "jsonl": as_lines,
    "dataset": as_dataset,
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_gives_padded_tokens_their_lengths_and_text(tmp_path, kind):
    found = everything(path := KINDS[kind](tmp_path), "tokens", "tokens_length", "text")
    assert (found["tokens"].tolist(), found["tokens"].dtype) == (PADDED, np.int64)
    assert (found["tokens_length"].tolist(), found["tokens_length"].dtype) == (
        [1, 3, 0, 2],
        "int32",
    )
    assert found["text"].tolist() == [text.encode() for text in TEXTS]
    assert everything(path, "tokens_length")["tokens_length"].tolist() == [1, 3, 0, 2]


def test_strings_in_an_npz_follow_its_splits_and_pickles_stay_unread(tmp_path):
    named = {"y_train": range(4), "y_val": [0], "text_train": TEXTS, "text_val": ["é"]}
    np.savez(path := tmp_path / "a.npz", **named, ids_train=np.array(TOKENS, object), n_train=TEXTS)
    assert set(sources(path).fields) == {"y", "text"}
    assert everything(path, "text")["text"].tolist() == [b"\xc3\xa9"]


def test_a_length_counts_declared_rows_and_yields_to_the_datas_own(tmp_path):
    rows = [
        {"box": [1.0] * 4, "n": [1], "n_length": [9]},
        {"box": [2.0] * 8, "n": [], "n_length": [8]},
    ]
    path = as_records(tmp_path / "a.tfrecord", rows)
    given = ["data.rename={b: box, count: box_length}", "data.fields.b.shape=[null, 4]"]
    found = everything(path, "b", "b_length", "count", "n_length", overrides=given)
    assert found["b"].tolist() == [[[1] * 4, [0] * 4], [[2] * 4] * 2]
    assert [found[n].tolist() for n in ("b_length", "count", "n_length")] == [
        [1, 2],
        [1, 2],
        [9, 8],
    ]


def test_lists_of_words_frames_and_steps(tmp_path):
    rows = [
        {"words": ["a"], "clip": [png(1)], "xy": [[1.0, 2.0]]},
        {"words": ["b", "cc"], "clip": [png(2), png(3, size=8)], "xy": [[3.0, 4.0], [5.0, 6.0]]},
    ]
    found = everything(as_records(tmp_path / "a.tfrecord", rows, ["xy"]), "words", "clip", "xy")
    assert found["words"].tolist() == [[b"a", b""], [b"b", b"cc"]]
    assert found["clip"].shape == (2, 2, 4, 4, 3)
    assert found["clip"].mean((2, 3, 4)).tolist() == [[1, 0], [2, 3]]
    assert found["xy"].tolist() == [[[1, 2], [0, 0]], [[3, 4], [5, 6]]]


@pytest.mark.parametrize("packed", [npy_bytes, tensor_bytes])
def test_stored_arrays_give_their_values_and_not_their_bytes(tmp_path, packed):
    rows = [{"x": [packed(np.float32(x))]} for x in ([[1, 2]], [[3, 4], [5, 6]])]
    found = everything(as_records(tmp_path / "a.tfrecord", rows), "x")
    assert found["x"].tolist() == [[[1, 2], [0, 0]], [[3, 4], [5, 6]]]


@pytest.mark.parametrize("content", [pickle.dumps([1.0]), npy_bytes(np.array([{}]))])
def test_other_containers_are_strings_or_refused(tmp_path, content):
    path = as_records(tmp_path / "a.tfrecord", [{"x": [content]}])
    assert everything(path, "x")["x"].tolist() == [content]
    with pytest.raises(InputError, match="whose bytes are not its values"):
        everything(path, "x", overrides=["data.fields.x.dtype=uint8"])


def test_raw_bytes_vary_only_when_declared(tmp_path):
    rows = [{"x": [np.int16(ids).tobytes()]} for ids in TOKENS]
    path = as_records(tmp_path / "a.tfrecord", rows)
    with pytest.raises(InputError, match=r"record 1: 'x' has 6 bytes.*data\.fields\.x"):
        everything(path, "x", overrides=["data.fields.x.dtype=int16"])
    given = ["data.fields.x={shape: [null], dtype: int16}"]
    assert everything(path, "x", overrides=given)["x"].tolist() == PADDED


@pytest.mark.parametrize("value", [1, png(1)], ids=["number", "image"])
def test_a_length_that_the_sample_missed_is_named_with_its_remedy(tmp_path, monkeypatch, value):
    monkeypatch.setattr(records, "scattered", lambda length, most: [])
    path = as_records(tmp_path / "a.tfrecord", [{"x": [value]}, {"x": [value] * 2}])
    with pytest.raises(InputError, match=r"record 1: .*'data\.fields\.x\.shape=\[null") as error:
        everything(path, "x")
    remedy = str(error.value).split("'")[-2]
    assert everything(path, "x_length", overrides=[remedy])["x_length"].tolist() == [1, 2]


def test_compressed_records_are_checked_and_limited(tmp_path, monkeypatch):
    content = sentences(path := tmp_path / "a.tfrecord.gz", compression="GZIP").read_bytes()
    path.write_bytes(content * 2)
    assert len(sources(tmp_path).for_evaluation()) == 8
    sentences(tmp_path / "a.tfrecord")
    assert len(sources(tmp_path).for_evaluation()) == 4
    path.write_bytes(content[:-12])
    with pytest.raises(InputError, match=r"a\.tfrecord\.gz is damaged"):
        sources(path)
    monkeypatch.setattr(scratch, "MAX_UNPACKED_BYTES", 50)
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        sources(path)


@pytest.mark.parametrize("kind", ["records", "h5", "jsonl", "dataset"])
def test_a_changed_string_changes_the_checksum(tmp_path, monkeypatch, kind):
    def checksum(name):
        (tmp_path / name).mkdir()
        path = (
            as_lines(tmp_path / name, texts=TEXTS)
            if kind == "jsonl"
            else KINDS[kind](tmp_path / name)
        )
        found = sources(path)
        return found.whole(found.fields).content_checksum()

    first, again = checksum("first"), checksum("again")
    monkeypatch.setitem(globals(), "TEXTS", ["two", *TEXTS[1:]])
    assert first == again != checksum("changed")


def test_a_function_trains_resumes_validates_on_longer_examples_and_predicts(tmp_path):
    stage, data = function(tmp_path, BAG, "tokens, tokens_length, text"), as_lines(tmp_path)
    longer = as_lines(tmp_path, [[0] * 9], ["one"], "longer.jsonl")
    flags = ["--data", data, "--val-data", longer, "--batch-size", 2, "--towers", 2, *SGD]
    flags += sets(validation__every=1, summaries__log_every=1)
    train(stage, tmp_path / "run", *flags, "--steps", 2)
    train(stage, tmp_path / "resumed", *flags, "--steps", 1)
    assert "changed" not in train(stage, tmp_path / "resumed", *flags, "--steps", 2).stderr
    assert_same_run(tmp_path / "run", tmp_path / "resumed")
    # One epoch in batches of 2 lowers each entry by 0.05 for each time that its token occurs.
    np.testing.assert_allclose(stored(tmp_path / "run")["table"], [0, 0.9, 1.95, 2.95, 3.9], 1e-6)
    assert logged(tmp_path / "run", "val")[-1]["loss"] == 1
    outputs = predicted(tmp_path / "run", data, tmp_path)
    each = [[0.9, 0, 0], [1.95, 2.95, 0.9], [0, 0, 0], [3.9, 3.9, 0]]
    np.testing.assert_allclose(outputs["each"], each, 1e-6)
    np.testing.assert_allclose(outputs["total"], [1.9, 5.8, 0, 7.8], 1e-6)
    assert outputs["echo"].tolist() == [text.encode() for text in TEXTS]
    beyond = as_lines(tmp_path, [[1], [2, 5]], ["", ""], "beyond.jsonl")
    (problem,) = graphkit_json("check-data", "--stage", stage, beyond, status=2)["problems"]
    assert "beyond.jsonl, line 2: 'tokens' holds 5" in problem


@pytest.mark.parametrize("tokens", [[[1, 2, 3]] * 2, [[1], [1, 2, 3, 4, 1]]])
def test_validation_may_be_longer_than_training_of_one_length(tmp_path, tokens):
    body = "total = tf.reduce_sum(tf.to_float(tokens), 1) + 0 * tf.Variable(1.0)\n"
    body += "return {'loss': tf.reduce_mean(total)}"
    stage, data = function(tmp_path, body, "tokens"), as_lines(tmp_path, [[1, 2]] * 4)
    given = ["--val-data", as_lines(tmp_path, tokens, ["", ""], "val.jsonl")]
    train(stage, tmp_path / "run", "--data", data, *given, "--steps", 1)
    assert logged(tmp_path / "run", "val")[0]["loss"] == 6
    assert graphkit_json("check-data", "--stage", stage, data, *given)["problems"] == []


def test_a_prediction_that_depends_on_its_padding_gets_a_warning(tmp_path):
    body = "mean = tf.reduce_mean(tf.to_float(tokens), 1) * tf.Variable(1.0)\n"
    stage = function(
        tmp_path, body + "return {'loss': tf.reduce_mean(mean), 'mean': mean}", "tokens"
    )
    fit(stage, tmp_path, data=(data := as_lines(tmp_path)))
    said = graphkit("predict", tmp_path / "run", data, "--output", tmp_path / "out").stderr
    assert "depends on how far its batch is padded" in " ".join(said.split())


def saved_graph(folder, batch=None, width=None):
    with tf.Graph().as_default(), tf.Session() as session:
        ids = tf.placeholder(tf.int64, [batch, width], "ids")
        count, line = (
            tf.placeholder(tf.int32, [batch], "n"),
            tf.placeholder(tf.string, [batch], "s"),
        )
        total = tf.reduce_sum(ids, 1) + tf.to_int64(10 * count + 100 * tf.strings.length(line))
        tf.multiply(tf.to_float(total), tf.Variable(1.0), name="logits")
        session.run(tf.global_variables_initializer())
        return tf.train.Saver().save(session, str(folder / "model.ckpt")) + ".meta"


@pytest.mark.parametrize("batch", [None, 3])
def test_a_saved_graph_takes_any_length_and_strings(tmp_path, batch):
    outputs = predicted(saved_graph(tmp_path, batch), sentences(tmp_path / "a.tfrecord"), tmp_path)
    assert outputs["logits"].tolist() == [311, 736, 0, 328]


def test_a_graph_of_one_length_refuses_data_of_several(tmp_path):
    given = [as_lines(tmp_path), "--output", tmp_path / "out"]
    given += sets(model__inputs="{tokens: ids, tokens_length: n}")
    said = graphkit("predict", saved_graph(tmp_path, width=3), *given, status=2).stderr
    assert "the examples vary in size" in " ".join(said.split())


def test_outputs_are_padded_along_every_axis_that_differs(tmp_path):
    batches = [
        {"steps": np.int8([[1], [2]]), "text": np.array([[b""], [b""]], object)},
        {"steps": np.int8([[3, 4]]), "text": np.array([[b"abc"]], object)},
    ]
    write_outputs(iter(batches), tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as outputs:
        assert outputs["steps"].tolist() == [1, 0, 2, 0, 3, 4]
        assert outputs["text"].tolist() == [b"", b"", b"abc"]


@pytest.mark.slow
def test_exports_take_any_length_and_strings(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    body = BAG.replace('tf.cast(tf.equal(text, "one"), tf.float32)', "tf.strings.to_number(text)")
    stage = function(tmp_path, body, "tokens, tokens_length, text")
    fit(stage, tmp_path, data=as_lines(tmp_path, texts=["1"] * 4))
    np.savez(sample := tmp_path / "sample.npz", text=["1.5", "2"])
    for name in ("a.onnx", "a.pb", "saved"):
        form = ["--format", "saved-model"] if name == "saved" else []
        graphkit(
            "export-ckpt", tmp_path / "run", "--output", tmp_path / name, *form, "--sample", sample
        )
    feeds = {"tokens": [[2, 2, 1]], "tokens_length": np.int32([2]), "text": ["0.5"]}
    (total,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(["total"], feeds)
    np.testing.assert_allclose(total, [2 * (2 - 0.1 / 4) + 0.5], 1e-6)
