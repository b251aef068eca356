"""Averages in other programs' checkpoints: the weight ends at 5, and its average at 2."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from tensorflow.python.training.moving_averages import assign_moving_average

from graphkit.errors import InputError
from graphkit.tf_private import v1_control_flow
from graphkit.weights.reader import open_weights
from support.cli import graphkit, graphkit_json, sets, train
from support.imported import arrays, predicted

X = np.eye(2, dtype="f")


def save(folder, follow, saver=None, updates=True, meta=True, **options):
    """`follow` takes the weight's parts, and returns their averages and the op that moves them."""
    with tf.Graph().as_default(), tf.Session() as session:
        w = tf.get_variable("net/w", [2, 2], initializer=tf.ones_initializer(), **options)
        tf.matmul(tf.placeholder(tf.float32, [None, 2], "x"), w, name="y")
        parts = tf.trainable_variables()
        averages, update = follow(parts)
        session.run(tf.global_variables_initializer())
        for part in parts:
            part.load(np.full(part.shape, 5), session)
        session.run(update if updates else [])
        made = saver(parts[0], averages[0]) if saver else tf.train.Saver()
        made.save(session, str(folder / "net"), write_meta_graph=meta)
    return folder / "net"


def usual(scope="", decay=0.75, **options):
    def follow(parts):
        averages = tf.train.ExponentialMovingAverage(decay, **options)
        with tf.variable_scope(scope):
            update = averages.apply(parts)
        return [averages.average(part) for part in parts], update

    return follow


def by_hand(formula, start=1.0):
    def follow(parts):
        shadow = tf.Variable(tf.fill([2, 2], start), False, name="shadow")
        return [shadow], formula(shadow, parts[0])

    return follow


def swapping(w, average):
    return tf.train.Saver({w.op.name: average, average.op.name: w})


def after_others(w, average):
    tf.train.Saver({average.op.name: w})
    swapping(w, average)
    return tf.train.Saver()


def count():
    return tf.placeholder_with_default(4.0, [])


def warming_up():
    return tf.placeholder_with_default(False, [])


def running_mean(a, w):
    k = count()
    return a.assign((a * (k - 1) + w) / k)


def chosen(a, w):
    return a.assign(tf.cond(warming_up(), lambda: tf.identity(w), lambda: 0.75 * a + 0.25 * w))


def in_a_branch(a, w):
    return tf.cond(warming_up(), lambda: a.assign(w), lambda: a.assign(0.75 * a + 0.25 * w))


def with_switches(formula):
    def build(a, w):
        with v1_control_flow():
            return formula(a, w)

    return build


def with_second_tower(follow):
    def build(parts):
        averages, update = follow(parts)
        tf.matmul(tf.get_default_graph().get_tensor_by_name("x:0"), averages[0])
        return averages, update

    return build


BLEND = by_hand(lambda a, w: a.assign(0.75 * a + 0.25 * w))
KINDS = {
    "swapped": {"follow": usual(), "saver": swapping},
    "of a reference variable": {"follow": BLEND, "saver": swapping, "use_resource": False},
    "named": {"follow": usual(name="smooth")},
    "in a scope": {"follow": usual("train")},
    "in a scope, without a graph": {"follow": usual("train"), "meta": False},
    "with a decay that rises": {"follow": usual(decay=0.9, num_updates=26, name="smooth")},
    "partitioned": {"follow": usual(name="smooth"), "partitioner": tf.fixed_size_partitioner(2)},
    "beside other Savers": {"follow": usual(), "saver": after_others},
    "blended": {"follow": BLEND},
    "blended and swapped": {"follow": BLEND, "saver": swapping},
    "subtracted": {"follow": by_hand(lambda a, w: a.assign_sub((a - w) / 4))},
    "divided by a count": {"follow": by_hand(lambda a, w: a.assign_add((w - a) / count()))},
    "a running mean": {"follow": by_hand(running_mean)},
    "with a rate and a count": {
        "follow": by_hand(lambda a, w: a.assign_add(tf.sqrt(1.0) * (w - a) / count()))
    },
    "summed": {"follow": by_hand(lambda a, w: a.assign(tf.add_n([a, -a / 4, w / 4])))},
    "after a warm-up": {
        "follow": by_hand(lambda a, w: a.assign(tf.where(warming_up(), w, 0.75 * a + 0.25 * w)))
    },
    "chosen by an If": {"follow": by_hand(chosen)},
    "chosen by a Switch": {"follow": by_hand(with_switches(chosen))},
    "written in an If": {"follow": by_hand(in_a_branch)},
    "written behind a Switch": {"follow": by_hand(with_switches(in_a_branch))},
    "in a scope, with a second tower": {"follow": with_second_tower(usual("train"))},
    "named, with a second tower": {"follow": with_second_tower(usual(name="smooth"))},
}


def values(weights):
    return {name: float(np.mean(value)) for name, value in weights.items()}


@pytest.mark.parametrize("kind", KINDS)
def test_the_model_is_the_average_or_the_weight(tmp_path, kind):
    weights = open_weights(save(tmp_path, **KINDS[kind]))
    assert values(weights.model()) == {"net/w": pytest.approx(2)}
    assert values(weights.model(ema=False)) == {"net/w": 5}


def test_an_average_without_bias_is_found_behind_its_helpers(tmp_path):
    net = save(tmp_path, by_hand(lambda a, w: assign_moving_average(a, w, 0.75), 0.0))
    model = open_weights(net).model()
    assert values(model) == {"net/w": pytest.approx(5)} and list(model.averaged) == ["net/w"]


def renaming(w, average):
    return tf.train.Saver({"first": w, "second": average})


@pytest.mark.parametrize("saver", [swapping, renaming])
@pytest.mark.parametrize(("flag", "expected"), [("--ema", 2), ("--no-ema", 5)])
def test_exports_and_predictions_follow_the_saver(tmp_path, saver, flag, expected):
    net, data = save(tmp_path, usual(), saver), arrays(tmp_path / "x.npz", x=X)
    frozen, outputs = tmp_path / "out.pb", sets(model__outputs="[y]")
    report = graphkit_json("export-ckpt", net, "--outputs", "y", "--output", frozen, flag)
    assert report["averaged"] == (flag == "--ema")
    assert values(open_weights(frozen)) == {"net/w": expected}
    np.testing.assert_allclose(predicted(net, data, tmp_path, *outputs, flag)["y"], expected)


def test_swapped_values_keep_their_meaning_without_the_graph(tmp_path):
    net, copy = save(tmp_path, usual(), swapping), tmp_path / "all.h5"
    graphkit("export-ckpt", net, "--keep-optimizer", "--output", copy)
    assert values(open_weights(copy).model()) == {"net/w": 2}


def test_a_series_is_read_by_the_graph_that_was_saved_once(tmp_path):
    save(tmp_path, usual(), swapping)
    for file in [*tmp_path.glob("net.index"), *tmp_path.glob("net.data*")]:
        file.rename(tmp_path / file.name.replace("net", "net-9"))
    assert values(open_weights(tmp_path / "net-9").model()) == {"net/w": 2}


def test_a_graph_for_evaluation_names_the_averages_by_its_saver(tmp_path):
    net = save(tmp_path, usual(name="smooth"), meta=False)
    with tf.Graph().as_default():
        w = tf.get_variable("net/w", [2, 2])
        tf.matmul(tf.placeholder(tf.float32, [None, 2], "x"), w, name="y")
        tf.train.Saver({"net/w/smooth": w}).export_meta_graph(f"{net}.meta")
    for flag, expected in (("--ema", 2), ("--no-ema", 5)):
        frozen = tmp_path / f"{expected}.pb"
        graphkit("export-ckpt", net, "--outputs", "y", "--output", frozen, flag)
        assert values(open_weights(frozen)) == {"net/w": expected}


def test_a_checkpoint_of_averages_alone_has_no_weights_as_trained(tmp_path):
    weights = open_weights(save(tmp_path, usual(), lambda _, a: tf.train.Saver([a])))
    assert values(weights.model()) == {"net/w": 2}
    with pytest.raises(InputError, match="only the moving average of net/w"):
        weights.model(ema=False)


def test_of_two_averages_the_user_chooses(tmp_path):
    def follow(parts):
        return [None], [usual()(parts)[1], usual(decay=0.5, name="fast")(parts)[1]]

    net, output = save(tmp_path, follow), tmp_path / "out.pb"
    command = ["export-ckpt", net, "--outputs", "y", "--output", output]
    assert "2 moving averages of net/w" in graphkit(*command, status=2).stderr
    graphkit(*command, "--exclude", "*/ExponentialMovingAverage")
    assert values(open_weights(output)) == {"net/w": 3}


def test_averages_that_were_never_updated_are_not_used(tmp_path):
    net, output = save(tmp_path, usual(), updates=False), tmp_path / "out.npz"
    assert not graphkit_json("export-ckpt", net, "--output", output)["averaged"]
    assert values(np.load(output)) == {"net/w": 5}


def test_a_tower_that_reads_the_averages_gets_them(tmp_path):
    def follow(parts):
        averages, update = usual()(parts)
        tf.matmul(tf.get_default_graph().get_tensor_by_name("x:0"), averages[0], name="test")
        return averages, update

    net, data = save(tmp_path, follow), arrays(tmp_path / "x.npz", x=X)
    found = predicted(net, data, tmp_path, *sets(model__outputs="[y, test]"), "--no-ema")
    assert values(found) == {"y": 5, "test": 2}


def test_a_graph_alone_shows_which_variables_are_averages(tmp_path):
    net = save(tmp_path, BLEND)
    alone = (tmp_path / "net.meta").rename(net.with_name("alone.meta"))
    roles = {v["name"]: v["role"] for v in graphkit_json("inspect-graph", alone)["variables"]}
    assert roles == {"net/w": "weight", "shadow": "average"}


def teaching(average, w):
    tf.matmul(tf.get_default_graph().get_tensor_by_name("x:0"), average, name="target")
    return average.assign(0.75 * average + 0.25 * w)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (lambda a, w: a.assign(w), 5),
        (lambda a, w: a.assign(a + w), 6),
        (lambda a, w: a.assign(0.75 * a + 0.25 * w * w), 7),
        (lambda a, w: a.assign(tf.where(warming_up(), a, w)), 5),
        (lambda a, w: a.assign_add(w / count()), 2.25),
        (teaching, 2),
    ],
)
def test_copies_sums_squares_and_target_networks_stand_in_for_nothing(tmp_path, formula, expected):
    model = open_weights(save(tmp_path, by_hand(formula))).model()
    assert values(model) == {"net/w": 5, "shadow": expected} and not model.averaged


@pytest.mark.parametrize(
    ("kind", "updates", "expected"),
    [("blended and swapped", True, 2.75), ("swapped", True, 2.75), ("named", False, 5)],
)
def test_training_goes_on_from_the_weight_and_its_average(tmp_path, kind, updates, expected):
    def follow(parts):
        y = tf.get_default_graph().get_tensor_by_name("y:0")
        loss = tf.losses.mean_squared_error(tf.placeholder(tf.float32, [None, 2], "label"), y)
        tf.train.GradientDescentOptimizer(0.0).minimize(loss)
        return KINDS[kind]["follow"](parts)

    net = save(tmp_path, follow, KINDS[kind].get("saver"), updates)
    data, run = arrays(tmp_path / "rows.npz", x=X, label=X), tmp_path / "run"
    train(net, run, "--data", data, "--val-data", data, "--batch-size", 2, "--steps", 1)
    assert values(open_weights(run).model()) == {"net/w": expected}
    assert values(open_weights(run).model(ema=False)) == {"net/w": 5}
