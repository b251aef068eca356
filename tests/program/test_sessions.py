"""A program's sessions run a copy of its graph, which gives the same values on this machine."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from tensorflow.python.ops import nccl_ops

from graphkit.notices import collected
from graphkit.program import placement, sessions
from graphkit.program.old_attributes import drop_new_attributes
from graphkit.program.placement import Placement
from graphkit.program.settings import GIVEN_GPUS, Settings
from graphkit.tf1_shim.behaviour import tensorflow_1
from support.convolutions import assert_close, random_case, with_derivatives


@pytest.fixture
def program(request):
    """A new default graph as a program has it."""
    settings = Settings([], [], **getattr(request, "param", {}))
    with tensorflow_1(), sessions.adapted(settings), tf.Graph().as_default() as graph:
        yield graph


def test_a_programs_convolutions_are_rewritten_and_stored_as_written(program):
    rng = np.random.default_rng(0)
    cases = [replace(random_case(rng), first=bool(number % 2)) for number in range(8)]
    built = [with_derivatives(case, rng, second=False) for case in cases]
    written = program.as_graph_def()
    with tf.Session() as session:
        for case, (tensors, feeds, expected) in zip(cases, built, strict=True):
            assert_close(session.run(tensors, feeds), expected, case)
        assert session.graph is program and session.graph_def == written


def test_missing_gpus_run_on_the_cpu_and_that_is_said_once(program):
    with tf.device("/gpu:3"):
        x = tf.Variable(2.0)
    with tf.device("/gpu:1"):
        y = x * 3
    config = tf.ConfigProto(gpu_options={"visible_device_list": "1,3"})
    with collected() as said, tf.Session(config=config) as session:
        session.run(x.initializer)
        assert session.run(y) == 6
    assert [notice.text.endswith("run on the CPU.") for notice in said] == [True]
    assert (y.device, config.allow_soft_placement) == ("/device:GPU:1", False)


def test_sums_over_gpus_that_are_missing_need_no_nccl(program):
    terms = []
    for number in range(3):
        with tf.device(f"/gpu:{number}"):
            terms.append(tf.constant(2.0) ** number)
    sums = [*nccl_ops.all_sum(terms), *nccl_ops.all_sum(terms[1:])]
    with tf.device("/gpu:0"):
        sums.append(nccl_ops.broadcast(nccl_ops.reduce_sum(terms)))
    with collected(), tf.Session() as session:
        assert session.run(sums) == [7, 7, 7, 6, 6, 7]


def test_a_stored_graph_drops_an_attribute_from_after_1_15_unless_it_matters(program):
    for factor in (1.0, 0.5):
        x, ones = tf.ones([1, 1, 1, 1]), tf.ones([1])
        tf.nn.fused_batch_norm(x, ones, ones, ones, ones, exponential_avg_factor=factor)
    drop_new_attributes(definition := program.as_graph_def())
    nodes = [node for node in definition.node if node.op == "FusedBatchNormV3"]
    assert sorted(nodes[0].attr) == ["T", "U", "data_format", "epsilon", "is_training"]
    assert nodes[1].attr["exponential_avg_factor"].f == 0.5


def test_missing_gpus_share_those_that_there_are():
    named = ["/gpu:1", "/gpu:2", "/job:localhost/gpu:3", "/cpu:0", "", "/device:GPU:*"]
    assert list(map(Placement(2).of, named)) == [
        ("/gpu:1", True),
        ("/device:GPU:0", True),
        ("/job:localhost/device:GPU:1", True),
        ("/cpu:0", False),
        ("", True),
        ("/device:GPU:*", True),
    ]
    assert Placement(2, remote=True).of("/job:worker/gpu:3") == ("/job:worker/gpu:3", True)


@pytest.mark.parametrize(
    ("users", "programs", "expected"),
    [("", "3", "1"), ("", "0, 2,3", "0,1"), ("", "-1", "-1"), ("", "", ""), ("5", "5", "5")],
)
def test_the_authors_free_gpu_becomes_one_of_this_machines(monkeypatch, users, programs, expected):
    monkeypatch.setattr(placement, "_cards", lambda: 2)
    monkeypatch.setenv(GIVEN_GPUS, users)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", programs)
    placement.fit_visible_gpus()
    assert placement.os.environ["CUDA_VISIBLE_DEVICES"] == expected


@pytest.mark.parametrize("program", [{"mixed_precision": True}], indirect=True)
def test_mixed_precision_rounds_layers_to_bfloat16_and_leaves_other_products(program):
    fine = 1 + 2**-10  # bfloat16 has eight bits
    x, weights = tf.placeholder(tf.float32, [1, 1]), tf.Variable([[1.0]])
    kernel = tf.reshape(weights, [1, 1, 1, 1])
    y = tf.nn.conv2d(tf.tile(x[None, None], [2, 1, 1, 1]), kernel, [1] * 4, "SAME")
    results = [x @ weights, y[0], tf.gradients(y, weights)[0], x @ x]
    with tf.Session() as session:
        session.run(weights.initializer)
        got = [value.item() for value in session.run(results, {x: [[fine]]})]
    assert got == [1, 1, 2, fine**2]
