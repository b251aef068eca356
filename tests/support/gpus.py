"""The graph that GPUs would get, on CPU devices; and a GPU's rounding of float32 products."""

from contextlib import contextmanager
from dataclasses import replace

import tensorflow.compat.v1 as tf

from graphkit.config.options import DeviceOptions
from graphkit.devices.placement import Placement
from graphkit.tower.rewiring import ancestors

PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum")


def pretend_gpus(monkeypatch, first=0):
    """`--num-gpus N` then runs on N logical CPUs, from CPU:`first` on. Only NCCL is left out."""
    device, config = Placement._device, Placement.session_config

    def on_cpus(self):
        return config(replace(self, options=DeviceOptions(towers=first + self.towers_per_task)))

    def stand_in(self, task, kind, index):
        return device(self, task, "CPU", first + index if kind == "GPU" else index)

    monkeypatch.setattr(Placement, "_device", stand_in)
    monkeypatch.setattr(Placement, "session_config", on_cpus)
    monkeypatch.setattr(Placement, "nccl", False)
    monkeypatch.setattr("graphkit.devices.placement.require_gpus", lambda count: None)


def float32_products(*ends):
    return [op for op in ancestors(*ends) if op.type in PRODUCTS and op.get_attr(_type(op)) == 1]


@contextmanager
def tf32_session(*ends):
    """A session in which the float32 products that `ends` need see 10 bits of each input."""
    for op in float32_products(*tf.nest.flatten(ends)):
        for index, tensor in enumerate(list(op.inputs)):
            op._update_input(index, _to_tf32(tensor))
    with tf.Session() as session:
        yield session


def emulate_tf32(monkeypatch):
    """Products and convolutions that are built from now on see 10 bits of each float32 input."""
    create = tf.Graph._create_op_internal

    def rounded(x):
        return x + tf.stop_gradient(_to_tf32(x) - x) if x.dtype == tf.float32 else x

    def create_rounded(graph, op_type, inputs, *arguments, **options):
        if op_type in PRODUCTS or op_type.startswith(("Conv2D", "Conv3D")):
            with graph.as_default(), tf.name_scope("tf32"):
                inputs = [rounded(x) for x in inputs]
        return create(graph, op_type, inputs, *arguments, **options)

    monkeypatch.setattr(tf.Graph, "_create_op_internal", create_rounded)


def _to_tf32(x):
    bits = tf.bitcast(x, tf.int32)
    return tf.bitcast(tf.bitwise.bitwise_and(bits + 2**12, -(2**13)), tf.float32)


def _type(op):
    return "Ta" if op.type == "BatchMatMulV3" else "T"
