"""A group's own settings, against NumPy."""

import json

import numpy as np
import pytest

from support import toy
from support.cli import logged, sets, stored, train
from support.switched import GROUPED, SCHEDULED

AVERAGE = "/ExponentialMovingAverage"


def descend(head_rate=lambda step: 0.05, clip=lambda body, head: (body, head)):
    """The five values that `w` and `head/table` take under SGD, the head at twice its rate."""
    w, table, history = np.float64(toy.W0), np.zeros(5), []
    for step in range(5):
        body, head = clip(*toy.numpy_gradients(w, table, step, 4)[1:])
        w, table = w - 0.05 * body, table - 2 * head_rate(step) * head
        history.append((w, table))
    return history


def shrunk(gradient, limit, norm=None):
    return gradient * min(1, limit / (norm or np.linalg.norm(gradient)))


def jointly(body, head):
    norm = np.linalg.norm([*body, *head])
    return shrunk(body, 1, norm), shrunk(head, 1, norm)


CASES = {
    "no optimiser of its own": (None, {}, descend()),
    "the run's rate and clipping": ("", {"clip_norm": 1}, descend(clip=jointly)),
    "rate": ("learning_rate: 0.2", {}, descend(lambda step: 0.2)),
    "schedule": ("schedule: {kind: polynomial}", {}, descend(lambda step: 0.05 - step / 100)),
    "clip_value": ("clip_value: 0.1", {}, descend(clip=lambda b, h: (b, h.clip(-0.1, 0.1)))),
    "clip_norm": (
        "clip_norm: 0.2",
        {"clip_norm": 1},
        descend(clip=lambda b, h: (shrunk(b, 1), shrunk(h, 0.2))),
    ),
    "no clipping": (
        "clip_norm: null",
        {"clip_norm": 1},
        descend(clip=lambda b, h: (shrunk(b, 1), h)),
    ),
    "freeze": ("freeze: [w]", {}, descend(clip=lambda b, h: (0 * b, h))),
}


@pytest.mark.parametrize(("own", "run", "history"), CASES.values(), ids=CASES)
def test_a_group_follows_what_it_sets_and_the_run_in_the_rest(tmp_path, own, run, history):
    options = sets(**{f"optimizer__{key}": value for key, value in run.items()})
    options += [] if own is None else sets(head=f"{{name: sgd, {own}}}")
    train(GROUPED, tmp_path, "--towers", 2, *options)
    saved = stored(tmp_path)
    np.testing.assert_allclose(saved["w"], history[-1][0], atol=1e-5)
    np.testing.assert_allclose(saved["head/table"], history[-1][1], atol=1e-5)


def test_a_groups_own_rate_is_shown_and_logged(tmp_path):
    said = train(GROUPED, tmp_path, *sets(head="{name: sgd, learning_rate: 0.2}")).stderr
    assert "sgd at 0.4, with its own learning_rate" in said
    assert logged(tmp_path)[0]["learning_rate/head"] == pytest.approx(0.2)


@pytest.mark.parametrize("run_decay", [None, 0.1])
def test_a_group_keeps_its_own_average(tmp_path, run_decay):
    options = sets(
        head="{name: sgd, average_decay: 0.25}", optimizer__average_decay=run_decay or ""
    )
    train(GROUPED, tmp_path, *options)
    saved, w_mean, table_mean = stored(tmp_path), toy.W0, np.zeros(5)
    for step, (w, table) in enumerate(descend(), 1):
        keep = min(0.25, (1 + step) / (10 + step))
        w_mean, table_mean = 0.1 * w_mean + 0.9 * w, keep * table_mean + (1 - keep) * table
    np.testing.assert_allclose(saved["head/table" + AVERAGE], table_mean, atol=1e-5)
    if run_decay:
        np.testing.assert_allclose(saved["w" + AVERAGE], w_mean, atol=1e-5)
    else:
        assert "w" + AVERAGE not in saved


def test_a_run_saved_without_its_groups_average_resumes_with_the_weights_as_that(tmp_path):
    train(GROUPED, tmp_path, "--steps", 4, *sets(head="{name: sgd}"))
    file = tmp_path / "checkpoints/model.ckpt-4.json"
    record = json.loads(file.read_text())
    record["config"]["head"]["average_decay"] = "0.25"
    file.write_text(json.dumps(record))
    train(GROUPED, tmp_path, *sets(head="{name: sgd, average_decay: 0.25}"))
    *_, (_, before), (_, after) = descend()
    found = stored(tmp_path)["head/table" + AVERAGE]
    np.testing.assert_allclose(found, 0.25 * before + 0.75 * after, atol=1e-5)


@pytest.mark.parametrize("patterns", ["[norm/*]", "[]"])
def test_a_frozen_groups_statistics_stay_while_the_others_move(tmp_path, patterns):
    train(GROUPED, tmp_path, *sets(norm=True, frozen=patterns))
    saved = stored(tmp_path)
    assert not saved["norm/moving_mean"].any() and (saved["norm/moving_variance"] == 1).all()
    assert (saved["norm/gamma"] == 1).all() and (saved["head/norm/moving_variance"] != 1).all()


def test_a_group_that_leaves_the_stages_own_schedule_is_named_and_that_schedule_is_not(tmp_path):
    options = sets(head="{name: sgd, learning_rate: 0.2}", optimizer__schedule__rates="{2: 0}")
    said = train(SCHEDULED, tmp_path, *options).stderr
    assert said.count("Warning") == 1 and "Group head has its own learning_rate" in said
