"""Optimisers that take turns, through the engine as a plug-in uses it."""

import pytest
from hypothesis import given, strategies

from graphkit import Field, InputError, Settings, Turn
from graphkit.data.stream import ExampleStream
from graphkit.stage.turns import plan_round
from support.cli import assert_same_run, graphkit, graphkit_json, logged, sets, stored, train
from support.game import GAME, VALUES, Values, played
from support.gpus import pretend_gpus


def players(run_dir):
    weights = stored(run_dir)
    return weights["d"], weights["g"]


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--towers", 2],
        ["--towers", 2, "--variables", "replicated", "--accumulate", 2, "--batch-size", 2],
        ["--num-gpus", 2, *sets(input__mode="queue")],
        ["--profile", *sets(input__processes=True)],
    ],
)
def test_each_turn_sees_what_the_last_left_and_a_repeat_takes_the_next_batch(
    tmp_path, monkeypatch, flags
):
    pretend_gpus(monkeypatch)
    said = train(GAME, tmp_path, *flags).output
    assert players(tmp_path) == pytest.approx(played(3), rel=1e-5)
    assert (stored(tmp_path)["turns"], stored(tmp_path)["global_step"]) == (6, 3)
    assert "critic 2 times, then player" in said


def test_the_key_sets_another_order(tmp_path):
    train(GAME, tmp_path, *sets(optimizer__turns="[player, critic*3, player]"))
    order = ("player", "critic", "critic", "critic", "player")
    assert players(tmp_path) == pytest.approx(played(3, order), rel=1e-5)
    said = train(GAME, tmp_path / "other", *sets(optimizer__turns="[critik]"), status=2).stderr
    assert "Did you mean 'critic'?" in said


def test_each_turn_logs_its_own_loss_as_the_mean_of_its_repeats(tmp_path):
    train(GAME, tmp_path, "--steps", 1, *sets(optimizer__learning_rate=0))
    (line,), gap = logged(tmp_path), VALUES[:8].mean() + 1
    assert line["loss"] == line["loss/critic"] == pytest.approx(0.125 - 0.5 * gap)
    assert (line["loss/player"], line["gap"]) == pytest.approx((0.5, gap))
    assert line["gradient_norm/player"] == pytest.approx(0.5)


def test_a_turn_that_is_not_finite_is_skipped_and_the_others_are_taken(tmp_path):
    said = train(GAME, tmp_path, "--towers", 2, *sets(poisoned=13)).stderr
    assert "Step 2's turn critic was skipped" in said
    assert players(tmp_path) == pytest.approx(played(3, skipped=[3]), rel=1e-5)


def test_a_resume_is_exact_and_keeps_the_order(tmp_path):
    train(GAME, tmp_path / "whole", "--towers", 2)
    train(GAME, tmp_path / "parts", "--towers", 2, "--steps", 1)
    resume = ["train", "--run-dir", tmp_path / "parts", "--steps", 3]
    assert (
        "optimizer.turns" in graphkit(*resume, *sets(optimizer__turns="[player]"), status=2).stderr
    )
    graphkit(*resume)
    assert_same_run(tmp_path / "whole", tmp_path / "parts")


@pytest.mark.parametrize(("example", "saved"), [(17, 2), (21, 0)])
def test_a_failure_saves_whole_rounds_only(tmp_path, example, saved):
    """Round 3 has the examples 16 to 23, and its second turn those from 20 on."""
    train(GAME, tmp_path, *sets(unreadable=example), status=2)
    checkpoints = sorted(file.name for file in (tmp_path / "checkpoints").glob("*.json"))
    assert checkpoints == ([f"model.ckpt-{saved}.json"] if saved else [])


def test_the_check_compares_every_turn():
    found = graphkit_json("inspect-graph", "--stage", GAME, "--towers", 2, "--check")
    assert found["findings"] == [] and found["comparison"]["relative_difference"] < 1e-6
    assert {"loss/critic", "loss/player"} <= set(found["summaries"]["scalars"])


@given(
    strategies.lists(
        strategies.tuples(strategies.sampled_from("abc"), strategies.integers(1, 4)), min_size=1
    )
)
def test_a_round_has_the_moves_of_the_order_and_no_turn_sees_a_batch_twice(order):
    plan = plan_round([Turn(name) for name in "abc"], [f"{name}*{n}" for name, n in order])
    names = [plan.turns[move.turn].name for move in plan.moves]
    assert "".join(names) == "".join(name * n for name, n in order)
    assert plan.batches == [names[:index].count(name) for index, name in enumerate(names)]


@pytest.mark.parametrize("turns", [[Turn("a"), Turn("a")], [Turn("a b")], [Turn("a", repeats=0)]])
def test_turns_that_cannot_be_told_apart_or_taken_are_refused(turns):
    with pytest.raises(InputError, match="a name of its own"):
        plan_round(turns, ())


@pytest.mark.parametrize("batches", [[0], [0, 0]])
def test_what_tensorflow_does_to_a_batch_reaches_neither_a_later_turn_nor_the_data(batches):
    class Viewed(Values):
        def whole_batch(self, indices):
            return {"x": values[indices[0] : indices[-1] + 1]}

    values, config = VALUES.copy(), Settings().resolve(GAME)
    stream = ExampleStream(Viewed(config), {"x": Field(())}, config, 0, batches=batches)
    for _ in batches:
        (batch,) = stream.next_batch()
        assert batch.tolist() == VALUES[:4].tolist()
        batch[:] = 0
    stream.close()
    assert values.tolist() == VALUES.tolist()
