"""A model's own optimisers give what a plain Session gives, from source and from a saved graph."""

import numpy as np
import pytest

from support.authors import BATCH, as_its_author, assert_same_variables, by_graphkit, script
from support.cli import assert_same_run, graphkit, graphkit_json, logged, sets, stored

PAIRS = "pairs = optimizer.compute_gradients(loss)\n"
SGD = "optimizer = tf.train.GradientDescentOptimizer(0.1)\n"
MOMENTUM = "optimizer = tf.train.MomentumOptimizer(0.1, 0.5)\n"
MINIMIZE = "run = [optimizer.minimize(loss, step)]"
GLOBAL_NORM = """\
weights = tf.trainable_variables()
gradients, _ = tf.clip_by_global_norm(tf.gradients(loss + 0.01 * tf.nn.l2_loss(w), weights), LIMIT)
run = [optimizer.apply_gradients(zip(gradients, weights), step)]
"""
BY_HAND = """\
rate, assigns = tf.train.polynomial_decay(0.1, step, 5, 0.01), []
for weight, gradient in zip([w, table, b], tf.tuple(tf.gradients(loss, [w, table, b]))):
    zeros = tf.zeros(weight.shape)
    mean = tf.get_variable(weight.op.name + "/mean", initializer=zeros, trainable=False)
    following = 0.8 * mean + 0.2 * tf.convert_to_tensor(gradient)
    assigns += [weight.assign(weight - rate * (following + 0.01 * weight)), mean.assign(following)]
run = [tf.group(assigns)]
with tf.control_dependencies(run):
    run = [step.assign(step + 1)]
"""
PROGRAMS = {
    "adam": f"optimizer = tf.train.AdamOptimizer(0.05, 0.5, 0.9, 1e-3)\n{MINIMIZE}",
    "nesterov": f"optimizer = tf.train.MomentumOptimizer(0.1, 0.7, use_nesterov=True)\n{MINIMIZE}",
    "centred rmsprop": f"optimizer = tf.train.RMSPropOptimizer(0.05, centered=True)\n{MINIMIZE}",
    "ftrl": f"optimizer = tf.train.FtrlOptimizer(0.1, l1_regularization_strength=0.1)\n{MINIMIZE}",
    "a piecewise rate": (
        "rate = tf.train.piecewise_constant(step, [0, 2], [0.2, 0.1, 0.02])\n"
        f"optimizer = tf.train.AdagradOptimizer(rate)\n{MINIMIZE}"
    ),
    "a counter of its own": (
        "count = tf.Variable(0, name='count')\n"
        "rate = tf.train.exponential_decay(0.1, count * 8, 16, 0.5, staircase=True)\n"
        "run = [tf.train.GradientDescentOptimizer(rate).minimize(loss, count)]"
    ),
    "a global norm, over repeated rows": MOMENTUM + GLOBAL_NORM.replace("LIMIT", "0.3"),
    "changed gradients": (
        f"{SGD}{PAIRS}"
        f"change = {{b: lambda g: tf.clip_by_value(g, -0.1, 0.1), w: lambda g: 3 * g}}\n"
        "run = [optimizer.apply_gradients([(change.get(v, lambda g: g)(g), v) for g, v in pairs])]"
    ),
    "a var_list": f"{MOMENTUM}run = [optimizer.minimize(loss, var_list=[b])]",
    "rates by layer": (
        f"{MOMENTUM}{PAIRS}fast = tf.train.MomentumOptimizer(0.3, 0.5)\n"
        "run = [tf.group(optimizer.apply_gradients(pairs[:2]), fast.apply_gradients(pairs[2:]))]"
    ),
    "a constraint": (
        "c = weight('c', 4, constraint=lambda c: tf.clip_by_value(c, -0.5, 0.5))\n"
        f"loss += tf.reduce_mean(tf.square(hidden - c))\n{SGD}{MINIMIZE}"
    ),
    "clipping on the side": f"{SGD}{MINIMIZE}\nrun += [b.assign(tf.clip_by_value(b, -0.4, 0.4))]",
    "clipping in the same op": (
        f"{SGD}run = [optimizer.minimize(loss), b.assign(tf.clip_by_value(b, -0.4, 0.4))]\n"
        "tf.group(run)"
    ),
    "averages": (
        f"{SGD}with tf.control_dependencies([optimizer.minimize(loss, step)]):\n"
        "    run = [tf.train.ExponentialMovingAverage(0.9, step).apply([w, b])]"
    ),
    "averages on the side": (
        f"{SGD}{MINIMIZE}\nrun += [tf.train.ExponentialMovingAverage(0.5).apply([w, b])]"
    ),
    "written by hand": BY_HAND,
    "a sum over the batch": (
        f"loss = tf.reduce_sum(errors) / 20 + tf.nn.l2_loss(b)\n{SGD}{MINIMIZE}"
    ),
    "a sum by the batch's size": (
        f"loss = tf.reduce_sum(errors) / tf.to_float(tf.shape(x)[0])\n{SGD}{MINIMIZE}"
    ),
    "a mean that is written as a sum": (
        f"loss = tf.reduce_sum(errors / int(x.shape[0].value or 8))\n{SGD}{MINIMIZE}"
    ),
    "a sum inside a mean": (
        f"loss = tf.reduce_mean(errors + tf.nn.l2_loss(guess) / 9)\n{SGD}{MINIMIZE}"
    ),
    "a step that counts examples": (
        "rate = tf.train.exponential_decay(0.1, step, 16, 0.5)\n"
        "with tf.control_dependencies([tf.train.GradientDescentOptimizer(rate).minimize(loss)]):\n"
        "    run = [step.assign_add(8)]"
    ),
    "a loss that waits for the update": (
        f"{SGD}{MINIMIZE}\nwith tf.control_dependencies(run):\n    guess = tf.identity(guess)"
    ),
    "two optimisers at once": (
        f"{SGD}pairs = optimizer.compute_gradients(loss, [b])\n"
        "others = optimizer.compute_gradients(-loss, [w])\n"
        "with tf.control_dependencies([gradient for gradient, _ in pairs + others]):\n"
        "    run = [tf.group(optimizer.apply_gradients(pairs), optimizer.apply_gradients(others))]"
    ),
    "an optimiser that waits for another": (
        f"{SGD}first = optimizer.minimize(tf.nn.l2_loss(b), var_list=[b])\n"
        "with tf.control_dependencies([first]):\n"
        "    penalty = tf.reduce_mean(tf.gather(table, ids) ** 2)\n"
        "    run = [tf.train.AdamOptimizer(0.05).minimize(penalty, var_list=[table])]"
    ),
    "a loss for each example": f"loss = errors / 10\n{SGD}{MINIMIZE}",
    "gradients by the batch's size": (
        f"loss = tf.reduce_sum(errors)\n{SGD}{PAIRS}size = tf.to_float(tf.shape(x)[0])\n"
        "run = [optimizer.apply_gradients([(tf.convert_to_tensor(g) / size, v) for g, v in pairs])]"
    ),
    "towers of its own": (
        f"{SGD}terms = (errors, errors**2 / 9)\n"
        "halves = [optimizer.compute_gradients(tf.reduce_mean(e)) for e in terms]\n"
        "means = [(tf.reduce_mean(tf.stack([g, h]), 0), v) for (g, v), (h, _) in zip(*halves)]\n"
        "run = [optimizer.apply_gradients(means)]"
    ),
    "slim's train op": (
        f"{MOMENTUM}run = [tf.contrib.slim.learning.create_train_op(loss, optimizer, "
        "clip_gradient_norm=0.2, gradient_multipliers={b: 2.0})]"
    ),
    "two optimisers": (
        f"{MOMENTUM}other = tf.train.AdamOptimizer(0.05)\n"
        "run = [optimizer.minimize(loss, var_list=[b]), other.minimize(-loss, var_list=[w, table])]"
    ),
    "two optimisers on one weight": (
        f"{MOMENTUM}other = tf.train.AdamOptimizer(0.05)\n"
        "run = [optimizer.minimize(loss), other.minimize(tf.reduce_mean(hidden**2))]"
    ),
    "a gradient penalty": (
        "slopes = tf.norm(tf.gradients(guess, x)[0], axis=1)\n"
        f"{SGD}penalised = loss + tf.reduce_mean(tf.square(slopes - 1))\n"
        "run = [optimizer.minimize(penalised, var_list=[w, b]), "
        "optimizer.minimize(loss, var_list=[table])]"
    ),
}
DIVIDED = ["--towers", 2, "--accumulate", 2, "--batch-size", 4, "--variables", "replicated"]


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.slow
def test_from_source_on_replicas_with_accumulation(tmp_path, program):
    stage = script(tmp_path, PROGRAMS[program])
    said = by_graphkit(stage, tmp_path, 4, *DIVIDED).stderr
    assert_same_variables(tmp_path / "run", as_its_author(stage, 4))
    assert "Warning" not in said


@pytest.mark.slow
@pytest.mark.parametrize("program", PROGRAMS)
def test_with_resource_variables_on_two_towers(tmp_path, program):
    stage = script(tmp_path, PROGRAMS[program], resource=True)
    by_graphkit(stage, tmp_path, 4, "--towers", 2)
    assert_same_variables(tmp_path / "run", as_its_author(stage, 4))


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.slow
def test_a_saved_graph_goes_on_from_its_slots_and_its_step(tmp_path, program):
    expected = as_its_author(script(tmp_path, PROGRAMS[program]), 5, (2, tmp_path / "old/net"))
    by_graphkit(tmp_path / "old/net.meta", tmp_path, 3, "--towers", 2)
    found = stored(tmp_path / "run")
    assert_same_variables(tmp_path / "run", expected)
    assert found["global_step"] == 3  # the run counts its own steps


@pytest.mark.parametrize("program", ["adam", "a piecewise rate", "averages", "written by hand"])
def test_a_function_goes_on_from_its_own_checkpoint_and_resumes_exactly(tmp_path, program):
    stage, old = script(tmp_path, PROGRAMS[program]), tmp_path / "old/net"
    expected = as_its_author(stage, 5, (2, old))
    assert "The run goes on from" in by_graphkit(stage, tmp_path, 3, "--init-from", old).stderr
    assert_same_variables(tmp_path / "run", expected)
    (parts := tmp_path / "parts").mkdir()
    by_graphkit(stage, parts, 1, "--init-from", old, *sets(validation__every=1))
    by_graphkit(stage, parts, 2)
    graphkit("train", "--run-dir", parts / "run", "--steps", 3)
    resumed = stored(parts / "run")
    assert all(np.array_equal(v, resumed[n]) for n, v in stored(tmp_path / "run").items())


def test_without_carry_over_only_the_weights_go_on(tmp_path):
    stage = script(tmp_path, PROGRAMS["a piecewise rate"])
    as_its_author(stage, 4, (4, tmp_path / "old/net"))
    for name, extra, rate in [("on", [], 0.02), ("afresh", sets(model__carry_over=False), 0.2)]:
        (tmp_path / name).mkdir()
        by_graphkit(tmp_path / "old/net.meta", tmp_path / name, 1, *extra)
        assert logged(tmp_path / name / "run")[0]["learning_rate"] == pytest.approx(rate)


def test_rows_that_a_batch_does_not_touch_keep_their_momentum(tmp_path):
    """Each example has a row of its own, and is seen in one of two steps."""
    batch = BATCH | {
        "ids": np.int32([[0, 0]] * 1 + [[1, 1]] * 1),
        "x": BATCH["x"][:2],
        "y": BATCH["y"][:2],
    }
    stage = script(tmp_path, MOMENTUM + "run = [optimizer.minimize(loss, var_list=[table])]")
    by_graphkit(stage, tmp_path, 2, "--batch-size", 1, batch=batch)
    before, found = as_its_author(stage, 0), stored(tmp_path / "run")
    moved = before["net/table"] - found["net/table"]
    assert np.abs(moved[:2]).min() > 0
    np.testing.assert_allclose(moved, 0.1 * found["net/table/Momentum"], atol=1e-6)


TWO_RATES = """\
first, second = (tf.train.GradientDescentOptimizer(each) for each in (rate, rate / 4))
run = [first.minimize(loss, var_list=[b]), second.minimize(-loss, var_list=[w])]
"""
#: What the model builds, the user's keys, and the program that the two together amount to.
OVERRIDES = {
    "the rate": (
        PROGRAMS["a piecewise rate"],
        {"learning_rate": 0.001},
        f"optimizer = tf.train.AdagradOptimizer(0.001)\n{MINIMIZE}",
    ),
    "the rate of a hand-written update": (
        BY_HAND,
        {"learning_rate": 0.03},
        BY_HAND.replace("tf.train.polynomial_decay(0.1, step, 5, 0.01)", "0.03"),
    ),
    "rates by layer keep their ratio": (
        PROGRAMS["rates by layer"],
        {"learning_rate": 0.05},
        PROGRAMS["rates by layer"].replace("0.1,", "0.05,").replace("0.3,", "0.15,"),
    ),
    "a schedule": (
        SGD + MINIMIZE,
        {"schedule": "{kind: exponential, every: 1, factor: 0.5}"},
        SGD.replace("0.1", "tf.train.exponential_decay(0.1, step, 1, 0.5)") + MINIMIZE,
    ),
    "a beta": (PROGRAMS["adam"], {"beta1": 0.9}, PROGRAMS["adam"].replace("0.5,", "0.9,")),
    "the same kind": (PROGRAMS["adam"], {"name": "adam"}, PROGRAMS["adam"]),
    "another kind": (
        PROGRAMS["a global norm, over repeated rows"],
        {"name": "sgd"},
        SGD + GLOBAL_NORM.replace("LIMIT", "0.3"),
    ),
    "another kind, with a constraint": (
        PROGRAMS["a constraint"].replace(SGD, MOMENTUM),
        {"name": "sgd"},
        PROGRAMS["a constraint"],
    ),
    "a wider norm": (
        PROGRAMS["a global norm, over repeated rows"],
        {"clip_norm": 0.6},
        MOMENTUM + GLOBAL_NORM.replace("LIMIT", "0.6"),
    ),
    "a wider value": (
        PROGRAMS["changed gradients"],
        {"clip_value": 1000},
        PROGRAMS["changed gradients"].replace("-0.1, 0.1", "-1000, 1000"),
    ),
    "frozen weights": (
        SGD + MINIMIZE,
        {"freeze": "[net/*]"},
        f"{SGD}run = [optimizer.minimize(loss, var_list=[b])]",
    ),
    "another order": (
        PROGRAMS["two optimisers"],
        {"turns": "[net, head*2]"},
        PROGRAMS["two optimisers"] + "\nrun = [run[1], run[0], run[0]]",
    ),
    "rates that were fractions of a fed one": (
        "rate = tf.placeholder(tf.float32)\n" + TWO_RATES,
        {"learning_rate": 0.1},
        "rate = 0.1\n" + TWO_RATES,
    ),
    "a beta that was zero": (
        PROGRAMS["adam"].replace("0.5,", "0.0,"),
        {"beta1": 0.5},
        PROGRAMS["adam"],
    ),
    "a norm with a name": (
        SGD + GLOBAL_NORM.replace("LIMIT", "0.1, name='limit'"),
        {"clip_norm": 0.6},
        SGD + GLOBAL_NORM.replace("LIMIT", "0.6"),
    ),
    "a value for a sparse gradient": (
        SGD + MINIMIZE,
        {"clip_value": 0.05},
        f"{SGD}{PAIRS}dense = [(tf.convert_to_tensor(g), v) for g, v in pairs]\n"
        "clipped = [(tf.clip_by_value(g, -0.05, 0.05), v) for g, v in dense]\n"
        "run = [optimizer.apply_gradients(clipped)]",
    ),
    "a rate that was fed": (
        SGD.replace("0.1", "tf.placeholder(tf.float32)") + MINIMIZE,
        {"learning_rate": 0.1},
        SGD + MINIMIZE,
    ),
}


@pytest.mark.parametrize("case", OVERRIDES)
def test_the_users_keys_win(tmp_path, case):
    built, keys, meant = OVERRIDES[case]
    given = sets(**{f"optimizer__{key}": value for key, value in keys.items()})
    said = by_graphkit(script(tmp_path, built), tmp_path, 3, *given).stderr
    assert_same_variables(tmp_path / "run", as_its_author(script(tmp_path / "meant", meant), 3))
    assert "Warning" not in said


def test_a_groups_multiplier_applies_to_the_models_rate(tmp_path):
    group = sets(model__groups__head="{patterns: [head/*], rate_multiplier: 3}")
    by_graphkit(script(tmp_path, MOMENTUM + MINIMIZE), tmp_path, 3, *group)
    expected = as_its_author(script(tmp_path / "meant", PROGRAMS["rates by layer"]), 3)
    assert_same_variables(tmp_path / "run", expected)


def test_the_run_says_what_it_took_from_where_and_stores_only_the_users_keys(tmp_path):
    stage = script(tmp_path, PROGRAMS["a global norm, over repeated rows"])
    said = " ".join(by_graphkit(stage, tmp_path, 1, *sets(optimizer__momentum=0.8)).output.split())
    assert "from the model: momentum, rate 0.1, clipping by global norm;" in said
    assert "from optimizer.*: momentum 0.8" in said
    config = graphkit_json("train", "--run-dir", tmp_path / "run", "--dry-run")["config"]
    assert config["optimizer"] == {"momentum": 0.8, "freeze": [], "turns": []}


def test_a_resume_takes_a_new_rate_but_no_other_optimiser(tmp_path):
    by_graphkit(script(tmp_path, SGD + MINIMIZE), tmp_path, 1)
    resume = ["train", "--run-dir", tmp_path / "run", "--steps"]
    said = graphkit(*resume, 2, *sets(optimizer__name="adam"), status=2).stderr
    assert "optimizer.name" in said
    graphkit(*resume, 2, *sets(optimizer__learning_rate=0.001))
    graphkit(*resume, 3)
    rates = [line["learning_rate"] for line in logged(tmp_path / "run")]
    assert rates == pytest.approx([0.1, 0.001, 0.001])


def test_each_turn_logs_its_loss_and_a_resume_is_exact(tmp_path):
    stage = script(tmp_path, PROGRAMS["two optimisers"])
    flags = [
        "--towers",
        2,
        "--batch-size",
        4,
        *sets(optimizer__turns="[head*3, net]", validation__every=2),
    ]
    by_graphkit(stage, tmp_path, 4, *flags)
    (parts := tmp_path / "parts").mkdir()
    for steps in (2, 4):
        by_graphkit(stage, parts, steps, *flags)
    assert_same_run(tmp_path / "run", parts / "run")
    line = logged(tmp_path / "run")[0]
    assert line["loss"] == line["loss/head"] > 0 > line["loss/net"]
    assert [line["learning_rate/head"], line["learning_rate/net"]] == pytest.approx([0.1, 0.05])


def test_a_returned_loss_is_logged_and_the_optimisers_is_minimised(tmp_path):
    stage = script(tmp_path, SGD + "run = [optimizer.minimize(loss + tf.nn.l2_loss(b))]")
    file = tmp_path / "model.py"
    file.write_text(file.read_text().replace('{"guess"', '{"loss": loss, "guess"'))
    by_graphkit(stage, tmp_path, 2)
    assert_same_variables(tmp_path / "run", as_its_author(stage, 2))
    line, b = logged(tmp_path / "run")[0], as_its_author(stage, 0)["head/b"]
    (minimised,) = (value for name, value in line.items() if name.startswith("loss/"))
    assert minimised - line["loss"] == pytest.approx(np.sum(b**2) / 2, rel=1e-5)


def test_without_its_own_optimiser_the_keys_alone_apply(tmp_path):
    keys = sets(model__own_optimizer=False, optimizer__name="sgd", optimizer__learning_rate=0.1)
    expected = as_its_author(script(tmp_path, SGD + MINIMIZE), 2)
    as_its_author(script(tmp_path, PROGRAMS["a var_list"]), 0, (0, tmp_path / "old/net"))
    by_graphkit(tmp_path / "old/net.meta", tmp_path, 2, *keys)
    assert_same_variables(tmp_path / "run", expected)


@pytest.mark.parametrize(
    ("scope", "name"), [("", "ExponentialMovingAverage"), ("", "ema"), ("train", "ema")]
)
def test_the_averages_are_what_an_export_holds(tmp_path, scope, name):
    average = f"tf.train.ExponentialMovingAverage(0.5, name={name!r}).apply([w, b])"
    stage = script(
        tmp_path, f"{SGD}{MINIMIZE}\nwith tf.variable_scope({scope!r}): run += [{average}]"
    )
    expected = as_its_author(stage, 3, (1, tmp_path / "old/net"))
    by_graphkit(stage, tmp_path, 2, "--init-from", tmp_path / "old/net")
    graphkit("export-ckpt", tmp_path / "run", "--output", tmp_path / "weights.npz")
    found = np.load(tmp_path / "weights.npz")["net/w"]
    np.testing.assert_allclose(found, expected[f"{scope}/net/w/{name}".lstrip("/")], rtol=1e-5)


def test_a_step_that_nothing_counts_stays_if_the_user_says_so(tmp_path):
    decayed = SGD.replace("0.1", "tf.train.exponential_decay(0.1, step, 1, 0.5)")
    stage = script(tmp_path, decayed + "run = [optimizer.minimize(loss)]")
    by_graphkit(stage, tmp_path, 3, *sets(model__updates="{global_step: false}"))
    assert_same_variables(tmp_path / "run", as_its_author(stage, 3))


def test_a_loss_with_ops_for_each_example_is_divided_only_as_a_mean(tmp_path):
    stage = script(tmp_path, f"loss = sum(tf.unstack(errors)) / x.shape[0].value\n{SGD}{MINIMIZE}")
    assert "model.batch_size=4" in by_graphkit(stage, tmp_path, 2, "--towers", 2, status=2).stderr
    by_graphkit(stage, tmp_path, 2, "--towers", 2, *sets(model__batch_size=4))
    assert_same_variables(
        tmp_path / "run", as_its_author(script(tmp_path / "meant", SGD + MINIMIZE), 2)
    )


@pytest.mark.parametrize("program", ["two optimisers", "a global norm, over repeated rows"])
def test_the_check_finds_that_towers_change_nothing(tmp_path, program):
    np.savez(tmp_path / "data.npz", **BATCH)
    flags = ["--data", tmp_path / "data.npz", "--batch-size", 4, "--towers", 2, "--check"]
    found = graphkit_json("inspect-graph", "--stage", script(tmp_path, PROGRAMS[program]), *flags)
    assert found["findings"] == [] and found["comparison"]["relative_difference"] < 1e-5
