"""Only the model's files see TensorFlow 1, and nothing sees them."""

import builtins
import logging
import os
import sys
import types

import numpy as np
import pytest
import tensorflow as tf
from absl import flags
from tensorflow.python.framework import ops
from tensorflow.python.ops import control_flow_ops

import graphkit as library
from support.imported import X, arrays, function, predicted, write

SCALED = "return {'z': x * utils.FACTOR * tf.Variable(1.0, name='w')}"


def outputs(stage, folder, *arguments):
    weights, data = arrays(folder / "w.npz", w=np.float32(1)), arrays(folder / "x.npz", x=X)
    return predicted(weights, data, folder, "--stage", stage, *arguments)["z"]


def process_state():
    return {
        "path": list(sys.path),
        "finders": list(sys.meta_path),
        "environment": dict(os.environ),
        "logging": (logging.root.level, list(logging.root.handlers)),
        "numpy": (hasattr(np, "float"), np.random.get_state()[1].tolist()),
        "builtins": hasattr(builtins, "xrange"),
        "flags": "rate" in flags.FLAGS,
        "modules": {"utils", "helpers", "pack"} & sys.modules.keys(),
        "private names": (hasattr(ops, "Tensor"), hasattr(control_flow_ops, "cond")),
        "tensorflow": (tf.executing_eagerly(), hasattr(tf, "contrib"), tf.__version__),
        "shapes": type(tf.TensorShape([2])[0]),
        "switches": (
            tf.compat.v1.control_flow_v2_enabled(),
            tf.compat.v1.resource_variables_enabled(),
        ),
    }


def test_a_script_with_side_effects_leaves_the_process_as_it_was(tmp_path):
    write(
        tmp_path / "code/utils.py",
        """
        import argparse, cPickle, logging, os, sys
        from collections import Iterable
        import numpy as np
        import tensorflow.compat.v1 as tf
        from absl import flags
        tf.disable_v2_behavior()
        argparse.ArgumentParser().parse_args()
        flags.DEFINE_float("rate", 1.5, "")
        logging.basicConfig(level=logging.DEBUG, force=False)
        logging.root.setLevel(logging.DEBUG)
        os.environ["CUDA_VISIBLE_DEVICES"] = "7"
        np.random.seed(3)
        sys.path.append(os.path.join(os.path.dirname(__file__), "../beside"))
        import helpers
        from pack import outer
        FACTOR = tf.flags.FLAGS.rate * helpers.TWO * outer.inner.ONE
        """,
    )
    write(
        tmp_path / "beside/helpers.py",
        "from numpy import *\nimport tensorflow\nTWO = float(len(xrange(2)))\ntensorflow.contrib",
    )
    write(tmp_path / "code/pack/__init__.py", "from . import tensorflow")
    write(tmp_path / "code/pack/tensorflow.py", "")
    write(tmp_path / "code/pack/outer.py", "import inner")
    write(tmp_path / "code/pack/inner.py", "ONE = long(1)")
    stage, before = function(tmp_path / "code", f"import utils\n{SCALED}", "x"), process_state()
    np.testing.assert_allclose(outputs(stage, tmp_path), 3 * X)
    assert process_state() == before
    assert not list(tmp_path.rglob("__pycache__"))


def test_two_models_and_the_program_each_keep_their_own_utils(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "utils", hosts := types.ModuleType("utils"))
    weights, data, models = (
        arrays(tmp_path / "w.npz", w=np.float32(1)),
        arrays(tmp_path / "x.npz", x=X),
        {},
    )
    for factor in (2, 3):
        write(tmp_path / f"{factor}/utils.py", f"FACTOR = {factor}")
        models[factor] = library.load_model(
            weights, function(tmp_path / str(factor), f"import utils\n{SCALED}", "x")
        )
    for factor in (2, 3, 2):
        (written,) = library.predict(models[factor], [data], tmp_path / "out")
        np.testing.assert_allclose(np.load(written)["z"], factor * X)
    assert sys.modules["utils"] is hosts


def test_an_environment_inside_the_root_sees_the_real_tensorflow(tmp_path, monkeypatch):
    packages = tmp_path / "venv/lib/site-packages"
    write(
        packages / "installed_thing.py",
        "import tensorflow\nFACTOR = int(tensorflow.__version__[0])",
    )
    monkeypatch.syspath_prepend(packages)
    stage = function(tmp_path, f"import installed_thing as utils\n{SCALED}", "x")
    np.testing.assert_allclose(outputs(stage, tmp_path), 2 * X)
    del sys.modules["installed_thing"]


@pytest.mark.parametrize("name", ["Net", "net"])
def test_the_function_may_be_imported_from_the_root_and_named_like_a_class(tmp_path, name):
    write(tmp_path / "repo/utils.py", "FACTOR = 5")
    function(tmp_path / "repo", f"import utils\n{SCALED}", "x")
    text = "from model import model as net\ndef Net(x):\n    return net(x)"
    stage = f"{write(tmp_path / 'mine/model.py', text)}:{name}"
    np.testing.assert_allclose(
        outputs(stage, tmp_path, "--set", f"model.root={tmp_path}/repo"), 5 * X
    )
