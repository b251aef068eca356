"""The graph that GPUs would get, on CPU devices; and a GPU's rounding of float32 products."""

from contextlib import contextmanager
from dataclasses import replace

import tensorflow.compat.v1 as tf

from graphkit.config.options import DeviceOptions
from graphkit.devices.placement import Placement
from graphkit.tower.rewiring import ancestors

PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum")


def pretend_gpus(monkeypatch):
    """`--num-gpus N` then runs on N logical CPUs. Only NCCL is left out."""
    device, config = Placement._device, Placement.session_config

    def on_cpus(self):
        return config(replace(self, options=DeviceOptions(towers=self.towers_per_task)))

    monkeypatch.setattr(Placement, "_device", lambda s, task, _, n: device(s, task, "CPU", n))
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
            bits = tf.bitcast(tensor, tf.int32)
            rounded = tf.bitwise.bitwise_and(bits + 2**12, -(2**13))
            op._update_input(index, tf.bitcast(rounded, tf.float32))
    with tf.Session() as session:
        yield session


def _type(op):
    return "Ta" if op.type == "BatchMatMulV3" else "T"
