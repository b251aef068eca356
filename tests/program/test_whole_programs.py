"""Whole TensorFlow 1 programs under `graphkit run`."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from graphkit.program.saved_files import Holds, summary
from support.cli import graphkit, stored
from support.programs import run_program, write_files

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples/tf1_program/train.py"
#: The example's first losses on TensorFlow 1.15.5, with `--device /cpu:0`.
LOSSES_ON_1_15 = [0.69263, 0.67774, 0.69569, 0.72357, 0.63416]


def test_the_example_trains_as_on_1_15_and_the_commands_that_follow_work(tmp_path, monkeypatch):
    done = run_program(tmp_path, EXAMPLE, "--steps", 120, "--train_dir", "my model")
    losses = [float(text) for text in re.findall(r"loss (\S+)", done.stdout)]
    assert losses[:5] == pytest.approx(LOSSES_ON_1_15, abs=1e-4)
    assert float(re.findall(r"pictures: (\S+);", done.stdout)[0]) > 0.85
    said, saved, *commands = done.stderr.splitlines()
    assert said.startswith("graphkit: The program names GPUs that this machine lacks.")
    assert f"{tmp_path}/my model/model.ckpt-120" in saved
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", image=np.zeros((80, 16, 16, 1), "f"), label=np.arange(80) % 2)
    inspect, export, train = (
        shlex.split(line.replace("DATA", "data.npz"))[1:] for line in commands
    )
    assert "conv2" in graphkit(*inspect).stdout
    graphkit(*export)
    assert np.load("weights.npz")["head/weights"].shape == (32, 2)
    graphkit(*train, "--steps", 122, "--run-dir", "on")
    assert stored(tmp_path / "on")["global_step"] == 122


def test_the_program_owns_flags_graphs_queues_and_children_and_all_modules_get_1_15(tmp_path):
    files = {
        "repo/main.py": """
            import importlib, multiprocessing, sys
            import statistics
            import tensorflow as tf
            import tensorflow.contrib.tensor_forest.python.forest as unused
            from tensorflow.contrib.gan import losses as gan_losses
            import installed, tree

            try:
                from tensorflow.contrib import tensorrt_or_not
            except ImportError:
                tensorrt_or_not = "fallback"

            tf.flags.DEFINE_integer("count", 1, "")

            def child():
                print("child", tf.contrib.layers.xavier_initializer is not None, flush=True)
                sys.exit(tf.Session().run(tf.constant(4)).item())

            def main(rest):
                print(rest[1:], tensorrt_or_not, statistics.OWN, tree.OWN, installed.VERSIONS)
                print(importlib.import_module("tensorflow.contrib.slim") is tf.contrib.slim)
                tf.Variable(0, name="v")
                tf.reset_default_graph()
                print(tf.Variable(0, name="v"))
                tf.train.create_global_step()
                numbers = tf.train.range_input_producer(tf.flags.FLAGS.count, 1, shuffle=False)
                batch = tf.train.batch([numbers.dequeue()], 2)
                with tf.train.MonitoredTrainingSession(checkpoint_dir="out") as session:
                    while not session.should_stop():
                        print(session.run(batch), flush=True)
                process = multiprocessing.get_context("spawn").Process(target=child)
                process.start()
                process.join()
                print(process.exitcode)
                tf.reset_default_graph()
                tf.matmul([[1]], [[2]])
                print(sorted(tf.get_default_graph().as_graph_def().node[-1].attr))
                net = tf.keras.Sequential([tf.keras.layers.Dense(1, input_shape=[1])])
                tf.keras.models.save_model(net, "net.h5")
                gan_losses.wasserstein_generator_loss(batch)

            if __name__ == "__main__":
                tf.app.run()
        """,
        "repo/statistics.py": "OWN = 'own'",
        "repo/tree.py": "OWN = 'own'",
        "site-packages/installed.py": """
            import keras, tensorflow
            VERSIONS = tensorflow.__version__, keras.__version__
        """,
    }
    write_files(tmp_path, files)
    packages = {"PYTHONPATH": str(tmp_path / "site-packages")}
    done = run_program(tmp_path / "repo", "main.py", "--count", 4, "word", status=1, **packages)
    assert done.stdout.splitlines() == [
        "['word'] fallback own own ('1.15.5', '2.2.4')",
        "True",
        "<tf.Variable 'v:0' shape=() dtype=int32_ref>",
        *("[0 1]", "[2 3]", "child True", "4"),
        "['T', 'transpose_a', 'transpose_b']",  # all that 1.15 knows
    ]
    gone = "main.py, line 40: graphkit has no tf.contrib.gan.losses.wasserstein_generator_loss."
    assert gone in done.stderr
    assert (
        f"The program saved {tmp_path}/repo/out/model.ckpt-0, {tmp_path}/repo/net.h5."
        in done.stderr
    )


def test_the_last_words_name_each_folders_newest_file_that_still_exists(tmp_path):
    files = ["a/m-2.index", "a/m-3.index", "a/m-3.meta", "export/17/saved_model.pb", "k/best.h5"]
    write_files(tmp_path, dict.fromkeys(files, ""))
    written = dict.fromkeys(["a/m-1", "a/m-2", "a/m-3"], Holds.TRAINING)
    written |= {"export/temp-17/variables/variables": Holds.GRAPH, "k/best.h5": Holds.WEIGHTS}

    def lines(*names):
        text = summary({tmp_path / name: written[name] for name in names})
        return text.replace(f"{tmp_path}/", "").splitlines()

    assert lines(*written) == [
        "The program saved a/m-3, export/17, k/best.h5, and 1 more. To go on:",
        "  graphkit inspect-graph k/best.h5",
        "  graphkit export-ckpt k/best.h5 --output weights.npz",
        "  graphkit train --stage a/m-3.meta --data DATA --towers 2",
    ]
    without_loss = lines("export/temp-17/variables/variables")[-1]
    assert without_loss.endswith("export/17 --data DATA --towers 2 --set model.loss=LOSS")
    assert lines("a/m-1") == []


def test_check_lists_every_missing_use_and_runs_nothing(tmp_path):
    files = {
        "main.py": """
            open("ran", "w")
            import numpy as np
            import tensorflow as tf
            from tensorflow.contrib import timeseries, slim
            from tensorflow.contrib.gan import never_used
            from nets import vgg
            import not_a_package_at_all
            quantize = tf.contrib.quantize
            try:
                import optional_package
                tf.contrib.tensorrt.convert()
            except ImportError:
                import urllib2
            if tf.__version__ < "1":
                tf.pack([])

            def good(timeseries):
                return slim.conv2d, np.float, tf.contrib.seq2seq.BasicDecoder, timeseries.size

            def bad(x):
                quantize.create_training_graph()
                return timeseries.ARModel(tf.mul(x, x)), tf.nn.rellu, xrange(3)

            try:
                while True:
                    if FLAGS.resnet_version == 2:
                        from numpy import not_in_numpy
            except Exception as error:
                coordinator.request_stop(error)
        """,
        "nets/vgg.py": """
            from common import *
            ops = tf.load_op_library("roi.so")
            writer = tf.train.SummaryWriter
            gan.gan_model()
        """,
        "common.py": "import tensorflow as tf; gan = tf.contrib.gan",
        "broken.py": "def (",
        "wrapt.py": "open('ran', 'w')",
    }
    write_files(tmp_path, files)
    done = run_program(tmp_path, "--check", "main.py", status=1, PYTHONPATH=".")
    expected = [
        "main.py:7: not_a_package_at_all is not installed",
        "main.py:21: graphkit has no tf.contrib.quantize.create_training_graph. Train without it",
        "main.py:22: graphkit has no tf.contrib.timeseries.ARModel. Its successor is",
        "main.py:22: graphkit's TensorFlow 1.15 has no tf.nn.rellu. Did you mean 'relu'?",
        "main.py:22: tf.mul is from before TensorFlow 1.0, and 1.15 lacked it too. Use tf.multiply",
        "main.py:22: xrange is a name of Python 2",
        "main.py:27: Today's numpy has no numpy.not_in_numpy.",
        "broken.py:1: This is not Python",
        "nets/vgg.py:2: A library of compiled ops",
        "nets/vgg.py:3: tf.train.SummaryWriter is from before",
        "nets/vgg.py:4: graphkit has no tf.contrib.gan.gan_model.",
    ]
    lines = done.stdout.splitlines()
    assert [line[: len(start)] for line, start in zip(lines, expected, strict=True)] == expected
    assert not (tmp_path / "ran").exists()
