"""Hyperparameters, input pipelines, tables, vocabularies and the MNIST reader."""

import base64
import gzip
import pickletools
import random
import struct
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.contrib import learn
from tensorflow.contrib.learn.python.learn.datasets import base
from tensorflow.contrib.training.python.training import hparam
from tensorflow.examples.tutorials.mnist import input_data

DOCUMENTS = ["the cat's hat, the NASA CamelCase", "a well-fed cat and the dog", "dog dog a"]
#: A VocabularyProcessor(4) of "b a" and "a c", as TensorFlow 1.15 saved it.
SAVED = """
gANjdGVuc29yZmxvdy5jb250cmliLmxlYXJuLnB5dGhvbi5sZWFybi5wcmVwcm9jZXNzaW5nLnRleHQKVm9jYWJ1bGFyeVBy
b2Nlc3NvcgpxACmBcQF9cQIoWBMAAABtYXhfZG9jdW1lbnRfbGVuZ3RocQNLBFgNAAAAbWluX2ZyZXF1ZW5jeXEESwBYCwAA
AHZvY2FidWxhcnlfcQVjdGVuc29yZmxvdy5jb250cmliLmxlYXJuLnB5dGhvbi5sZWFybi5wcmVwcm9jZXNzaW5nLmNhdGVn
b3JpY2FsX3ZvY2FidWxhcnkKQ2F0ZWdvcmljYWxWb2NhYnVsYXJ5CnEGKYFxB31xCChYDgAAAF91bmtub3duX3Rva2VucQlY
BQAAADxVTks+cQpYCAAAAF9tYXBwaW5ncQt9cQwoaApLAFgBAAAAYnENSwFYAQAAAGFxDksCWAEAAABjcQ9LA3VYEAAAAF9z
dXBwb3J0X3JldmVyc2VxEIhYEAAAAF9yZXZlcnNlX21hcHBpbmdxEV1xEihoCmgNaA5oD2VYBQAAAF9mcmVxcRNjY29sbGVj
dGlvbnMKZGVmYXVsdGRpY3QKcRRjYnVpbHRpbnMKaW50CnEVhXEWUnEXKGgNSwFoDksCaA9LAXVYBwAAAF9mcmVlemVxGIh1
YlgKAAAAX3Rva2VuaXplcnEZY3RlbnNvcmZsb3cuY29udHJpYi5sZWFybi5weXRob24ubGVhcm4ucHJlcHJvY2Vzc2luZy50
ZXh0CnRva2VuaXplcgpxGnViLg==
"""


def attempt(function, *arguments):
    try:
        return repr(function(*arguments))
    except (ValueError, KeyError, TypeError) as error:
        return type(error).__name__


def settings():
    return hparam.HParams(n=1, r=0.5, s="x", b=False, ns=[1, 2], none=None)


def drain(tensors):
    found = []
    with tf.train.MonitoredSession() as session:
        while not session.should_stop():
            found.append(session.run(tensors))
    return found


def case_hparams_parse_random_text():
    draw = random.Random(0).choice
    names = ["n", "r", "s", "b", "ns", "ns[1]", "n ", "other"]
    values = ["1", " 0", "2.5", "1e3", "true", "a b", "", "[3, 4]", "[]", "[5", "-7 "]
    texts = [
        draw([",", ", "]).join(draw(names) + "=" + draw(values) for _ in range(draw([1, 1, 2])))
        for _ in range(250)
    ]
    types = {"n": int, "r": float, "s": str, "b": bool, "ns": int}
    return [
        [attempt(hparam.parse_values, text, types) for text in texts],
        [attempt(lambda text: str(settings().parse(text)), text) for text in texts[:60]],
    ]


def case_hparams_types():
    def changed(name, value):
        return settings().override_from_dict({name: value}).get(name)

    values = [3, 2.5, True, "t", [4], [0.5], (1,), None]
    return {
        name: [[attempt(changed, name, v), attempt(settings().get, name, v)] for v in values]
        for name in ["n", "r", "s", "b", "ns", "none", "other"]
    }


def case_hparams_methods():
    made = settings()
    made.add_hparam("extra", (1.0, 2.0))
    made.del_hparam("s")
    made.unlisted = 3
    made.parse_json('{"r": 2, "ns": [7]}')
    refused = [attempt(made.add_hparam, *pair) for pair in [("n", 2), ("e", []), ("values", 1)]]
    return [made.to_json(sort_keys=True), repr(made), "n" in made, "unlisted" in made, refused]


def case_buckets():
    length = tf.data.Dataset.range(1, 8).make_one_shot_iterator().get_next()
    length = tf.cast(length, tf.int32)
    lengths, batch = tf.contrib.training.bucket_by_sequence_length(
        length, [tf.range(length)], 2, [3, 6], dynamic_pad=True, allow_smaller_final_batch=True
    )
    found = sorted((a.tolist(), b.tolist()) for a, (b,) in drain([lengths, batch]))
    return [batch[0].shape.as_list(), found]


def case_train_op():
    weight = tf.get_variable("w", initializer=[3.0, 4.0])
    step = tf.contrib.training.create_train_op(
        tf.reduce_sum(weight**2),
        tf.train.GradientDescentOptimizer(0.5),
        transform_grads_fn=tf.contrib.training.clip_gradient_norms_fn(1.0),
    )
    with tempfile.TemporaryDirectory() as folder:
        hooks = [tf.train.StopAtStepHook(3)]
        loss = tf.contrib.training.train(step, folder, hooks=hooks)
        last = next(tf.contrib.training.checkpoints_iterator(folder, timeout=0))
        return [loss, Path(last).name, tf.contrib.framework.load_variable(folder, "w")]


def case_transformations():
    data, numbers = tf.contrib.data, tf.data.Dataset.range(5)
    pairs = numbers.map(lambda n: (n, {"a": tf.range(n)}))
    made = [
        numbers.apply(data.batch_and_drop_remainder(2)),
        pairs.apply(data.padded_batch_and_drop_remainder(2, ([], {"a": [None]}))),
        numbers.apply(data.sliding_window_batch(2, window_shift=2)),
        numbers.map(lambda n: (n, -n)).apply(data.sliding_window_batch(2, window_stride=2)),
        numbers.apply(data.map_and_batch(lambda n: n * 2, 3)),
        numbers.apply(data.group_by_window(lambda n: n % 2, lambda _, d: d.batch(2), 2)),
    ]
    return [drain(dataset.make_one_shot_iterator().get_next()) for dataset in made]


def case_tables():
    lookup, words = tf.contrib.lookup, tf.constant(["b", "z"])
    table = lookup.HashTable(lookup.KeyValueTensorInitializer(["a", "b"], [5, 6]), -2, "shared")
    mutable = lookup.MutableHashTable(tf.string, tf.int64, -1)
    found = [
        table.lookup(words),
        mutable.lookup(words),
        lookup.index_table_from_tensor(mapping=["a", "b"], num_oov_buckets=9).lookup(words),
        lookup.string_to_index(words, ["b"]),
        lookup.index_to_string(tf.constant([1, 4], tf.int64), mapping=["a", "b"]),
    ]
    with tf.Session() as session:
        session.run([table.init, mutable.insert(["z"], tf.constant([3], tf.int64))])
        session.run(tf.tables_initializer())
        return session.run(found)


def case_metrics():
    metrics, guess, truth = tf.contrib.metrics, tf.constant([1, 0, 1]), tf.constant([1, 1, 1])
    scores = tf.constant([0.9, 0.2, 0.4])
    values, updates = metrics.aggregate_metric_map(
        {
            "accuracy": metrics.streaming_accuracy(guess, truth),
            "auc": metrics.streaming_auc(scores, tf.constant([True, True, False])),
            "r": metrics.streaming_pearson_correlation(scores, tf.to_float(guess)),
            "all": metrics.streaming_concat(scores),
            "iou": metrics.streaming_mean_iou(guess, truth, 2),
        }
    )
    with tf.Session() as session:
        session.run(tf.local_variables_initializer())
        session.run(updates)
        return [session.run([values, metrics.confusion_matrix(truth, guess)])]


def case_vocabulary():
    found = [learn.ModeKeys.INFER]
    for least in (0, 1):
        words = learn.preprocessing.VocabularyProcessor(7, min_frequency=least)
        rows = list(words.fit_transform(DOCUMENTS))
        found += [rows, list(words.reverse(rows)), len(words.vocabulary_)]
    return found


def case_saved_vocabulary():
    with tempfile.TemporaryDirectory() as folder:
        path = folder + "/vocab"
        Path(path).write_bytes(base64.b64decode(SAVED))
        learn.preprocessing.VocabularyProcessor.restore(path).save(path)
        words = learn.preprocessing.VocabularyProcessor.restore(path)
        with Path(path).open("rb") as file:
            named = [text for op, text, _ in pickletools.genops(file) if op.name == "GLOBAL"]
    return [list(words.transform(["c x b"])), sorted(n for n in named if "preprocessing" in n)]


def case_mnist():
    random = np.random.RandomState(0)
    with tempfile.TemporaryDirectory() as folder:
        for part, count in [("train", 7), ("t10k", 2)]:
            for kind, shape in [("images-idx3", (count, 1, 2)), ("labels-idx1", (count,))]:
                header = struct.pack(">" + "I" * (1 + len(shape)), 2048 + len(shape), *shape)
                with gzip.open(f"{folder}/{part}-{kind}-ubyte.gz", "wb") as file:
                    file.write(header + random.randint(10, size=shape).astype("u1").tobytes())
        data = input_data.read_data_sets(folder, validation_size=2, seed=3)
        batches = [data.train.next_batch(size) for size in (3, 2, 3, 4)]
        hot = input_data.read_data_sets(folder, one_hot=True, reshape=False, validation_size=0)
    kinds = [str(each.dtype) for each in (data.test.images, data.test.labels, hot.test.labels)]
    test = [hot.test.images, hot.test.labels]
    return [batches, data.train.epochs_completed, data.validation.labels, test, kinds]


def case_csv():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.csv").write_text("2,2,7\n1.5,2,0\n3,4,1\n")
        path = base.maybe_download("a.csv", folder, "")
        return [
            base.load_csv_with_header(path, np.int32, np.float32),
            base.load_csv_without_header(path, np.float32, np.float32, target_column=0),
        ]
