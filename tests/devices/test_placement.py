"""Where variables and ops are put."""

import tensorflow.compat.v1 as tf

import graphkit
from graphkit.config.options import DeviceOptions
from graphkit.devices.placement import Placement


def test_variables_are_balanced_by_size_over_parameter_tasks(session):
    options = DeviceOptions(gpus=2, workers=("a:1", "b:1", "c:1"), parameter_tasks=2)

    def tower(index):
        sizes = (100, 10, 20, 30, 50, 5)
        made = [tf.get_variable(f"v{size}", [size]) for size in sizes]
        return [variable.device for variable in made], tf.reduce_sum(made[0]).device

    towers = graphkit.build_towers(tower, [Placement(options).device_setter(n) for n in range(6)])
    assert towers[5][0] == [f"/job:worker/task:{task}/device:CPU:0" for task in (0, 1, 1, 1, 1, 0)]
    assert towers[5][1] == "/job:worker/task:2/device:GPU:1"
