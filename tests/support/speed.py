"""A pytest plug-in that takes start-up costs out of tests, most of which run only a few steps.

A test that depends on TensorFlow's graph optimiser, or that compares its results bit for bit with
another process's, is marked `grappler`. Child processes always use the optimiser.
"""

import gc
import os
from contextlib import contextmanager

import pytest

# There is a worker for each core, so threads within an op would only compete with the others. This
# must be set before NumPy and TensorFlow load. Independent ops still run side by side.
for name in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")
# A compiled step runs once or twice, so optimising its machine code would not pay.
QUICK_XLA = "--xla_backend_optimization_level=0"
os.environ.setdefault("XLA_FLAGS", QUICK_XLA)


@contextmanager
def grappler(on):
    """Turn the graph optimiser on or off, for sessions that are made inside the block."""
    import tensorflow.compat.v1 as tf

    current = tf.Session.__init__
    original = getattr(current, "original", current)

    def without(self, target="", graph=None, config=None):
        own = tf.ConfigProto()
        own.MergeFrom(config or tf.ConfigProto())
        own.graph_options.rewrite_options.disable_meta_optimizer = True
        original(self, target, graph, own)

    without.original = original
    tf.Session.__init__ = original if on else without
    try:
        yield
    finally:
        tf.Session.__init__ = current


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    with grappler(item.get_closest_marker("grappler") is not None):
        return (yield)


def pytest_collection_finish():
    """Building a graph makes many objects, and each collection would visit all the modules too."""
    gc.freeze()
    gc.set_threshold(100_000, 50, 100)
