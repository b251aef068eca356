"""A program's sessions run a copy of its graph, which gives the same values on this machine."""

import threading

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from tensorflow.python.ops import nccl_ops

from graphkit.kernels import rules as cpu_kernels
from graphkit.kernels.rules import CPU_RULES
from graphkit.kernels.substitution import substituted
from graphkit.layers import convolution_gradients
from graphkit.notices import collected
from graphkit.program import placement, sessions
from graphkit.program.old_attributes import drop_new_attributes
from graphkit.program.placement import Placement
from graphkit.program.settings import GIVEN_GPUS, Settings
from graphkit.tf1_shim.behaviour import tensorflow_1


@pytest.fixture
def program(request, monkeypatch):
    """A new default graph as a program has it, with the rules for AVX2 on every CPU."""
    for module in (cpu_kernels, convolution_gradients):
        monkeypatch.setattr(module, "onednn_uses_avx2", lambda: True)
    monkeypatch.setattr(convolution_gradients, "_MIN_MULTIPLICATIONS", 0)
    settings = Settings([], [], **getattr(request, "param", {}))
    with tensorflow_1(), sessions.adapted(settings), tf.Graph().as_default() as graph:
        yield graph


def convolved(x, kernel, steps, rate, padding, dy=None):
    """A channels-last convolution in NumPy. Given `dy`, its gradients for x and the kernel."""
    sides, spans = x.shape[1:-1], [(k - 1) * rate + 1 for k in kernel.shape[:-2]]
    axes = list(zip(sides, spans, steps, strict=True))
    outs = [-(-n // s) if padding == "SAME" else (n - k) // s + 1 for n, k, s in axes]
    totals = [max((o - 1) * s + k - n, 0) for o, (n, k, s) in zip(outs, axes, strict=True)]
    padded = np.pad(x, [(0, 0), *((t // 2, t - t // 2) for t in totals), (0, 0)])
    y, dx, dk = 0, np.zeros_like(padded), np.zeros_like(kernel)
    for tap in np.ndindex(*kernel.shape[:-2]):
        places = zip(tap, outs, steps, strict=True)
        read = (
            slice(None),
            *(slice(t * rate, t * rate + (o - 1) * s + 1, s) for t, o, s in places),
        )
        y = y + padded[read] @ kernel[tap]
        if dy is not None:
            dx[read] += dy @ kernel[tap].T
            dk[tap] = padded[read].reshape(-1, x.shape[-1]).T @ dy.reshape(-1, dy.shape[-1])
    inside = (slice(None), *(slice(t // 2, t // 2 + n) for t, n in zip(totals, sides, strict=True)))
    return y if dy is None else (dx[inside], dk)


def convolution_case(rng, shape, size, steps, rate, padding, first, known, channels=3):
    """([result, its two gradients], feeds, what NumPy gives). `known` axes have a static size."""
    x = rng.normal(size=shape).astype("f")
    kernel = rng.normal(size=[*size, shape[-1], channels]).astype("f")
    y = convolved(x, kernel, steps, rate, padding)
    dy = rng.normal(size=y.shape).astype("f")
    rank = len(shape)
    order = [0, rank - 1, *range(1, rank - 1)] if first else list(range(rank))
    fed = tf.placeholder(tf.float32, [shape[axis] if known[axis] else None for axis in order])
    weights = tf.constant(kernel)
    layout = "".join(("NHWC" if rank == 4 else "NDHWC")[axis] for axis in order)
    strides, rates = ([[1, *v, 1][axis] for axis in order] for v in (steps, [rate] * len(steps)))
    op = tf.nn.conv2d if rank == 4 else tf.nn.conv3d
    made = op(fed, weights, strides, padding, data_format=layout, dilations=rates)
    dx, dk = convolved(x, kernel, steps, rate, padding, dy)
    tensors = [made, *tf.gradients(made, [fed, weights], dy.transpose(order))]
    return tensors, {fed: x.transpose(order)}, [y.transpose(order), dx.transpose(order), dk]


def test_convolutions_and_their_gradients_equal_numpys_under_every_rule(program):
    rng, cases = np.random.default_rng(0), []
    for _ in range(40):
        axes, padding = rng.choice([2, 2, 3]), str(rng.choice(["SAME", "VALID"]))
        size, rate = (
            rng.integers(1, 4, axes).tolist(),
            int(rng.choice([1, 1, 2])) if axes == 2 else 1,
        )
        steps = rng.integers(1, 3, axes).tolist() if rate == 1 else [1] * axes
        least = 1 if padding == "SAME" else 5
        shape = [rng.integers(1, 3), *rng.integers(least, least + 4, axes), 2]
        known = [*(rng.random(axes + 1) < 0.7), True]
        cases.append((list(map(int, shape)), size, steps, rate, padding, rng.random() < 0.4, known))
    whole = [True] * 4
    cases.append(([2, 4, 4, 4], [1, 1], [2, 2], 1, "SAME", True, whole))
    cases.append(([2, 1, 2, 4], [3, 3], [1, 1], 1, "SAME", False, whole))
    cases.append(([1, 3, 40, 32], [3, 3], [1, 1], 1, "SAME", False, whole, 32))
    cases.append(([2, 3, 3, 192], [3, 3], [1, 1], 1, "SAME", True, whole, 192))
    tensors, feeds, expected = zip(*(convolution_case(rng, *case) for case in cases), strict=True)
    with tf.Session() as session:
        got = session.run(tensors, {key: value for feed in feeds for key, value in feed.items()})
    for case, own, wanted in zip(cases, got, expected, strict=True):
        for value, right in zip(own, wanted, strict=True):
            np.testing.assert_allclose(value, right, rtol=1e-3, atol=1e-3, err_msg=str(case))
    names = " ".join(n.name for op in program.get_operations() for n in substituted(op, CPU_RULES))
    assert [rule.name for rule in CPU_RULES if f"/{rule.name}/" not in names] == ["in_order"]


def test_channels_first_ops_and_two_derivatives_equal_the_same_on_transposed_input(program):
    x = tf.constant(np.random.default_rng(1).normal(size=(2, 4, 6, 6)).astype("f"))
    kernel = tf.constant(np.random.default_rng(2).normal(size=(3, 3, 4, 1)).astype("f"))

    def derivatives(layout):
        first = layout == "NCHW"
        window = [1, 1, 2, 2] if first else [1, 2, 2, 1]
        y = x if first else tf.transpose(x, [0, 2, 3, 1])
        y = tf.nn.depthwise_conv2d(y, kernel, [1] * 4, "SAME", data_format=layout)
        y = tf.nn.bias_add(tf.tanh(y), [1.0, 2, 3, 4], layout)
        y = tf.nn.fused_batch_norm(y, [1.0, 2, 3, 4], [0.0] * 4, data_format=layout)[0]
        pools = [
            pool(y, window, window, "SAME", layout) for pool in (tf.nn.max_pool, tf.nn.avg_pool)
        ]
        pools.append(
            tf.raw_ops.MaxPoolV2(
                input=y, ksize=window, strides=window, padding="SAME", data_format=layout
            )
        )
        loss = tf.reduce_sum(tf.add_n(pools) ** 2)
        slope = tf.gradients(loss, x)[0]
        return [loss, slope, *tf.gradients(tf.reduce_sum(slope**2), [kernel])]

    with tf.Session() as session:
        got, expected = session.run([derivatives("NCHW"), derivatives("NHWC")])
    for value, right in zip(got, expected, strict=True):
        np.testing.assert_allclose(value, right, rtol=1e-3, atol=1e-3 * np.abs(right).max())


def doubled(x):
    """Twice a [1, 1, H, W] image, by a channels-first convolution."""
    return tf.nn.conv2d(x, np.full([1, 1, 1, 1], 2, "f"), [1] * 4, "SAME", data_format="NCHW")


def test_replaced_ops_run_in_loops_and_only_in_the_branch_that_is_taken(program):
    x, taken = tf.ones([1, 1, 2, 2]), tf.placeholder(tf.bool, [])
    _, looped = tf.while_loop(lambda n, y: n < 3, lambda n, y: (n + 1, doubled(y)), [0, x])
    chosen = tf.cond(taken, lambda: doubled(looped), lambda: tf.add_n([looped, looped, looped]))
    slope = tf.gradients(chosen, x)[0]
    with tf.Session() as session:
        got = [
            np.mean(session.run([chosen, slope], {taken: t}), (1, 2, 3, 4)) for t in (True, False)
        ]
    assert np.array(got).tolist() == [[16, 16], [24, 24]]


def test_a_replaced_op_is_fed_and_fetched_by_name_and_is_stored_as_written(program):
    counter = tf.Variable(0)
    with tf.control_dependencies([counter.assign_add(1)]):
        y = doubled(tf.ones([1, 1, 1, 1]))
    after = y + 1
    written = program.as_graph_def()
    with tf.Session() as session:
        session.run(counter.initializer)
        assert session.graph is program
        assert session.run("Conv2D:0").item() == 2
        assert session.run(after, {"Conv2D:0": [[[[7]]]]}).item() == 8
        assert session.run(counter) == 1
        assert session.graph_def == written
    with tf.Graph().as_default(), tf.Session() as session:
        tf.import_graph_def(written, name="")
        session.run("Variable/Assign")
        assert session.run(after.name).item() == 3


def test_the_copy_follows_a_graph_that_grows_while_other_threads_run_it(program, monkeypatch):
    monkeypatch.setattr(sessions, "_LARGE_CONSTANT_BYTES", 200)
    with tf.Session() as session:
        total = tf.Variable(0, dtype=tf.int64)
        step = total.assign_add(1, use_locking=True)
        session.run(total.initializer)
        others = [
            threading.Thread(target=lambda: [session.run(step) for _ in range(50)]) for _ in "ab"
        ]
        for thread in others:
            thread.start()
        for n in range(4):
            rows = tf.data.Dataset.from_tensor_slices(np.arange(100)).map(lambda x, n=n: x + n)
            with tf.control_dependencies([step]), tf.colocate_with(total):
                first = tf.data.make_one_shot_iterator(rows).get_next() * 2
            assert session.run(first) == 2 * n
        for thread in others:
            thread.join()
        assert session.make_callable(total)() == 104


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


def test_a_convolution_of_unknown_sizes_or_with_its_own_borders_avoids_the_slow_kernel(program):
    rng = np.random.default_rng(3)
    x, kernel = rng.normal(size=(1, 4, 4, 2)).astype("f"), rng.normal(size=(3, 3, 2, 2)).astype("f")
    any_x, any_kernel = (tf.placeholder_with_default(value, None) for value in (x, kernel))
    operands = [(any_x, kernel, "SAME"), (x, any_kernel, "SAME")]
    operands.append((x, kernel, [[0, 0], [1, 1], [1, 1], [0, 0]]))
    results = [tf.nn.conv2d(image, taps, [1] * 4, padding) for image, taps, padding in operands]
    assert all("Conv3D" in [node.op for node in substituted(y.op, CPU_RULES)] for y in results)
    in_groups = tf.nn.conv2d(any_x, any_kernel, [1] * 4, "SAME")
    assert [node.op for node in substituted(in_groups.op, CPU_RULES)] == ["Conv2D"]
    with tf.Session() as session:
        for value in session.run(results):
            np.testing.assert_allclose(value, convolved(x, kernel, [1, 1], 1, "SAME"), atol=1e-4)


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
