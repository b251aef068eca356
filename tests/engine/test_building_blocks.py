"""The helpers on their own, as a user's script would call them."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

import graphkit
from graphkit import layers, schedules
from graphkit.config import OptimizerOptions
from graphkit.config.options import DeviceOptions
from graphkit.devices import Placement
from graphkit.optim import assign_groups
from graphkit.state import StateStore
from graphkit.variables import model_scope


@pytest.fixture
def session():
    with tf.Graph().as_default(), tf.Session(config=Placement.on_cpus(2).session_config()) as made:
        yield made


@pytest.mark.parametrize("seed", range(5))
def test_average_gradients_pairs_by_variable_and_takes_absent_and_sparse_ones(session, seed):
    rng = np.random.default_rng(seed)
    variables = [tf.get_variable(f"v{n}", [4, 2]) for n in range(8)]
    towers, sums, kinds = [], np.zeros((8, 4, 2)), rng.choice(["none", "dense", "sparse"], (3, 8))
    kinds[:, 0], kinds[:, 1] = "none", "sparse"
    for row in kinds:
        pairs = []
        for n in rng.permutation(8):
            values, indices = rng.normal(size=(4, 2)).astype(np.float32), rng.integers(0, 4, 4)
            gradient = None
            if row[n] == "dense":
                gradient = tf.constant(values)
                sums[n] += values
            elif row[n] == "sparse":
                gradient = tf.IndexedSlices(*map(tf.constant, (values, indices, [4, 2])))
                np.add.at(sums[n], indices, values)
            pairs.append((gradient, variables[n]))
        towers.append(pairs)
    means = {variable.op.name: mean for mean, variable in graphkit.average_gradients(towers)}
    assert means["v0"] is None and isinstance(means["v1"], tf.IndexedSlices)
    for n in range(8):
        if (mean := means[f"v{n}"]) is not None:
            np.testing.assert_allclose(
                session.run(tf.convert_to_tensor(mean)), sums[n] / 3, atol=1e-6
            )
        assert (mean is None) == (kinds[:, n] == "none").all()


def test_accumulation_ops_give_the_mean_and_can_be_cleared(session):
    variable, gradient = tf.get_variable("v", [2]), tf.placeholder(tf.float32, [2])
    ops = graphkit.accumulate_gradients([(gradient, variable)], 3)
    session.run(tf.local_variables_initializer())
    for scale in (1, 10):
        session.run(ops.zero)
        session.run(ops.accumulate, {gradient: [scale, 0]})
        session.run(ops.accumulate, {gradient: [2 * scale, 3]})
        assert session.run(ops.means[0][0], {gradient: [6 * scale, 3]}).tolist() == [3 * scale, 2]


def test_an_examples_random_numbers_depend_on_its_position_alone(session):
    def draw(size, position, name="noise", seed=0):
        return graphkit.Context(batch_size=size, position=position, seed=seed).uniform(
            [3, 167], name
        )

    whole, tail, *others = session.run(
        [draw(6, 10), draw(2, 14), draw(6, 10, "x"), draw(6, 10, seed=1)]
    )
    np.testing.assert_array_equal(whole[4:], tail)
    assert len(np.unique(whole)) > 0.99 * whole.size and abs(whole.mean() - 0.5) < 0.02
    assert all(abs(np.corrcoef(whole.ravel(), other.ravel())[0, 1]) < 0.07 for other in others)


def test_starting_weights_depend_on_name_and_seed_alone():
    def start(seed, ops_before):
        with tf.Graph().as_default(), tf.Session() as session, model_scope(seed):
            for _ in range(ops_before):
                tf.constant(0)
            made = [tf.get_variable(name, [30, 20]) for name in "ab"]
            session.run(tf.global_variables_initializer())
            return np.array(session.run(made))

    first = start(0, 0)
    np.testing.assert_array_equal(first, start(0, 5))
    assert (first != start(1, 0)).all() and (first[0] != first[1]).all()
    assert abs(first).max() == pytest.approx(np.sqrt(6 / 50), rel=0.02)


def test_recomputation_changes_no_gradient_and_asks_for_each_update_once(session):
    x = tf.constant(np.random.default_rng(0).normal(size=(2, 4, 4, 3)), tf.float32)
    results = []
    for save_memory in (False, True):
        context = graphkit.Context(training=True, batch_size=2, save_memory=save_memory)

        def block(x, context=context):
            x = layers.dropout(context, layers.batch_norm(context, x, "norm"), 0.5, "drop")
            return layers.conv(context, x, 2, 3, "conv")

        with model_scope(0):
            loss = tf.reduce_sum(tf.sin(context.recompute(block, x)))
        updates = [value for _, value in context.updates.values()]
        assert not any("gradients" in value.name for value in updates)
        results.append([*tf.gradients(loss, [x, *tf.trainable_variables()]), *updates])
    session.run(tf.global_variables_initializer())
    for plain, recomputed in zip(*session.run(results), strict=True):
        np.testing.assert_allclose(recomputed, plain, atol=1e-5)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ({}, [2, 2, 2, 2]),
        ({"kind": "exponential", "every_fraction": 0.8, "factor": 0.2}, [2, 2, 0.4, 0.08]),
        ({"kind": "polynomial", "power": 2, "end_rate": 1}, [2, 1 + 0.21**2, 1.04, 1]),
        ({"kind": "piecewise", "rates": {80: 1, 79: 3}}, [2, 3, 1, 1]),
        ({"warmup_steps": 100}, [0.02, 1.6, 1.62, 2]),
    ],
)
def test_schedules_at_steps_0_79_80_and_170_of_100(session, schedule, expected):
    options = OptimizerOptions(learning_rate=2, schedule=schedule)
    period = options.schedule.period(100)
    rates = [
        schedules.learning_rate(options, tf.constant(n, tf.int64), period) for n in (0, 79, 80, 170)
    ]
    np.testing.assert_allclose(session.run(rates), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        ([["fc/*"], ["*/weights"], []], "fc/weights is in both"),
        ([["fc"], []], "'fc' matches no variable.*'fc/\\*'"),
        ([["fc/*"]], "No group takes conv_fc/weights"),
        ([[], []], "g0, g1 all lack patterns"),
    ],
)
def test_a_variable_is_in_exactly_one_group(session, patterns, message):
    weights = {name: tf.get_variable(name, []) for name in ("fc/weights", "conv_fc/weights")}
    groups = [graphkit.Group(f"g{n}", own) for n, own in enumerate(patterns)]
    with pytest.raises(graphkit.InputError, match=message):
        assign_groups(weights, [], groups, OptimizerOptions())


def test_variables_are_balanced_by_size_over_parameter_tasks(session):
    options = DeviceOptions(gpus=2, workers=("a:1", "b:1", "c:1"), parameter_tasks=2)

    def tower(index):
        sizes = (100, 10, 20, 30, 50, 5)
        made = [tf.get_variable(f"v{size}", [size]) for size in sizes]
        return [variable.device for variable in made], tf.reduce_sum(made[0]).device

    towers = graphkit.build_towers(tower, Placement(options).device_setters())
    assert towers[5][0] == [f"/job:worker/task:{task}/device:CPU:0" for task in (0, 1, 1, 1, 1, 0)]
    assert towers[5][1] == "/job:worker/task:2/device:GPU:1"


def test_the_state_store_rewinds_to_any_step_within_its_history(tmp_path):
    fields, keys = {"v": graphkit.Field(())}, np.array([7, 8, -1])
    with StateStore(fields, tmp_path / "state") as store:
        for step in range(1, 6):
            store.write(step, keys, {"v": np.float32([step, np.nan if step > 1 else 99, 5])})
        store.commit(history_from=3)
        store.write(6, keys, {"v": np.float32([6, 6, 6])})  # never committed
    with StateStore(fields, tmp_path / "state") as store:
        assert not store.rewind(6)
        assert [part.tolist() for part in store.read(keys)] == [[True, True, False], [5, 99, 0]]
        store.rewind(3)
        assert store.read(keys)[1].tolist() == [3, 99, 0]
        store.rewind(2)
        assert store.read(keys)[0].tolist() == [False, True, False]
