"""What the tests in tests/gpu share: the rehearsal, and the proof that work ran on a GPU.

A GPU's session places softly, so it would run on the CPU without a word. The proof therefore comes
from the partition graphs, in which a session says where each op of a run really was.
"""

import os
import re
from contextlib import contextmanager
from typing import NamedTuple

import pytest
import tensorflow.compat.v1 as tf
from tensorflow.python.client.session import BaseSession

from support.cli import sets
from support.gpus import pretend_gpus
from support.imported import EXAMPLE
from support.stages import TINY

#: The variable by which the workers and their child processes know of a rehearsal.
REHEARSAL = "GRAPHKIT_TEST_REHEARSAL"
#: `--stage` and `--data` for the imported example.
IMPORTED = [f"{EXAMPLE}/model.py:model", "--data", f"{EXAMPLE}/shapes.py:Shapes"]
#: `--stage` and the flags of a tiny run from random weights, by the model's name.
MODELS = {stage: [stage, *flags, "--init-from", "none"] for stage, flags in TINY.items()}
MODELS["imported"] = [*IMPORTED, "--batch-size", 8, *sets(validation__examples=8)]
#: These hold every network: stage2 has stage1's, and crf-finetune has deeplab's.
NETWORKS = ["stage2", "crf-finetune", "odometry", "rpn", "imported"]

_CONVOLUTION = re.compile("Conv[23]D")
_ARITHMETIC = re.compile("Conv[23]D|MatMul|Einsum|_XlaRun")


class Op(NamedTuple):
    """An op that ran. `device` is such as "GPU:0", and `dtype` such as "float32" or ""."""

    type: str
    device: str
    dtype: str


def is_rehearsal():
    return REHEARSAL in os.environ


def gpu(index=0):
    """Return the device of GPU `index`. In a rehearsal that is a logical CPU beside the host's."""
    return f"CPU:{index + 1}" if is_rehearsal() else f"GPU:{index}"


def rehearse(monkeypatch):
    """Make graphkit find a GPU, and run what it builds for GPUs on the devices that `gpu` names."""
    pretend_gpus(monkeypatch, first=1)
    monkeypatch.setattr("graphkit.devices.placement.gpu_count", lambda: 1)


@contextmanager
def on_gpus(count=1):
    """Fail unless the block's networks run on the first `count` GPUs. Yields as `watched` does."""
    with watched() as runs:
        yield runs
    assert_on_gpus(runs, count)


def assert_on_gpus(runs, count=1):
    """Each GPU multiplied, no run multiplied only on the host, and the host never convolved."""
    gpus, used = {gpu(index) for index in range(count)}, set()
    for ops in runs:
        devices = {op.device for op in arithmetic(ops)}
        assert not devices or devices & gpus, f"A network ran on {devices}, not on {gpus}."
        strays = {op for op in ops if _CONVOLUTION.search(op.type) and op.device not in gpus}
        assert not strays, f"Convolutions ran outside {gpus}: {strays}"
        used |= devices
    assert gpus <= used, f"No network ran on {gpus - used}."


def arithmetic(ops):
    """Return the convolutions, matrix products and XLA clusters among `ops`."""
    return [op for op in ops if _ARITHMETIC.search(op.type)]


@contextmanager
def watched():
    """Yield a list that gains a list of `Op`s for each run of a session in the block.

    A prepared run, such as a training step, is listed only the first time.
    """
    runs = []
    run, prepare = BaseSession.run, BaseSession._make_callable_from_options

    def watched_run(session, fetches, feed_dict=None, options=None, run_metadata=None):
        own = tf.RunOptions(output_partition_graphs=True)
        own.MergeFrom(options or tf.RunOptions())
        metadata = run_metadata or tf.RunMetadata()
        values = run(session, fetches, feed_dict, own, metadata)
        runs.append(_ops_of(metadata))
        return values

    def watched_prepare(session, options):
        options.run_options.output_partition_graphs = True
        prepared, is_listed = prepare(session, options), False

        def call(*feeds):
            nonlocal is_listed
            metadata = tf.RunMetadata()
            values = prepared(*feeds, run_metadata=metadata)
            if not is_listed:
                runs.append(_ops_of(metadata))
                is_listed = True
            return values

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BaseSession, "run", watched_run)
        patch.setattr(BaseSession, "_make_callable_from_options", watched_prepare)
        yield runs


def _ops_of(metadata):
    def dtype(node):
        number = node.attr["T"].type if "T" in node.attr else 0
        return tf.as_dtype(number).name if number else ""

    nodes = (node for graph in metadata.partition_graphs for node in graph.node)
    return [Op(node.op, node.device.rpartition("device:")[2], dtype(node)) for node in nodes]
