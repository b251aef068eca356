"""Sums round from left to right, whichever of their terms other ops still hold.

Fetching the first two terms holds them for the whole run, which otherwise happens only by a race.
"""

from functools import reduce

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

import graphkit
from graphkit import Settings
from graphkit.devices.placement import Placement
from graphkit.graph.build import build_graph
from graphkit.stage.settings import make_stage
from support import imported
from support.convolutions import nodes_to_run
from support.stages import OVERRIDES

SIZE = 64

pytestmark = pytest.mark.grappler


def in_a_tower(terms):
    return graphkit.build_towers(lambda _: tf.add_n(terms), ["/cpu:0"])[0]


def in_a_gradient(terms):
    def tower(_):
        x = tf.zeros([SIZE])
        return tf.gradients([tf.identity(x) for _ in terms], x, terms)[0]

    return graphkit.build_towers(tower, ["/cpu:0"])[0]


def over_towers(terms):
    variable = tf.get_variable("v", [SIZE])
    ((mean, _),) = graphkit.average_gradients([[(term, variable)] for term in terms])
    return mean * len(terms)  # exact, for a power of two


def sum_and_expected(add, count):
    values = np.random.default_rng(count).normal(size=(count, SIZE)).astype(np.float32)
    with tf.Graph().as_default(), tf.Session(config=Placement.on_cpus(1).session_config()) as run:
        fed = [tf.placeholder(tf.float32, [SIZE]) for _ in values]
        terms = [-term for term in fed]
        total, _ = run.run([add(terms), terms[:2]], dict(zip(fed, -values, strict=True)))
    return total.tolist(), reduce(np.add, values).tolist()


@pytest.mark.parametrize("count", [4, 16])
@pytest.mark.parametrize("add", [in_a_tower, in_a_gradient, over_towers])
def test_a_sum_has_the_bits_of_adding_from_left_to_right(add, count):
    total, expected = sum_and_expected(add, count)
    assert total == expected


def test_tensorflows_own_sum_has_not():
    total, expected = sum_and_expected(tf.add_n, 4)
    assert total != expected


def long_sums(*roots):
    """The names of the AddN ops of three or more terms that a session runs for the roots."""
    graph = tf.GraphDef(node=nodes_to_run(*roots[0].graph.get_operations()))
    needed = tf.graph_util.extract_sub_graph(graph, [root.name for root in roots]).node
    return [node.name for node in needed if node.op == "AddN" and node.attr["N"].i > 2]


def test_a_step_on_three_towers_has_no_sum_whose_order_can_vary():
    values = {"devices.towers": 3, "train.batch_size": 3}
    config = Settings(overrides=OVERRIDES["stage1"], values=values).resolve("stage1")
    update = build_graph(make_stage(config)).update
    assert long_sums(update.train, update.scalars.op) == []


def test_nor_has_a_users_own_model(tmp_path):
    body = """
        parts = [x * tf.get_variable(name, [3]) for name in "abcd"]
        return {"loss": tf.reduce_mean(tf.add_n(parts) ** 2)}
    """
    settings = Settings(overrides=["data.fields.x={shape: [3], dtype: float32}"])
    graph = build_graph(make_stage(settings.resolve(imported.function(tmp_path, body, "x"))))
    assert len(graph.gradients) == 4 and long_sums(graph.update.train) == []


def test_a_gpu_keeps_its_single_kernel():
    with tf.Graph().as_default():
        sums = graphkit.build_towers(lambda _: tf.add_n([tf.ones([2])] * 3), ["/cpu:0", "/gpu:0"])
        assert [len(long_sums(total.op)) for total in sums] == [0, 1]
