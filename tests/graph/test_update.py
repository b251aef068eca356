"""Towers, accumulation, clipping, groups and the weight average, against NumPy."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from support import toy
from support.cli import logged, sets, stored, traced_ops, train

SPLITS = [(1, 1), (2, 1), (1, 2), (2, 2)]


def split(towers, accumulate, total=8):
    return ["--towers", towers, "--accumulate", accumulate, "--batch-size", total // accumulate]


@pytest.mark.parametrize(
    ("towers", "accumulate", "variables"),
    [*((*pair, "shared") for pair in SPLITS), (2, 1, "replicated"), (2, 2, "replicated")],
)
def test_every_split_of_the_batch_gives_the_numpy_weights(tmp_path, towers, accumulate, variables):
    options = sets(
        devices__variables=variables,
        optimizer__name="momentum",
        optimizer__clip_norm=3,
        optimizer__clip_value=1.5,
        optimizer__average_decay=0.3,
        optimizer__schedule__kind="polynomial",
    )
    train(toy.LINEAR, tmp_path, *split(towers, accumulate), *options)

    values = np.concatenate([toy.W0, np.zeros(5)])
    velocity, average, losses, norms = np.zeros(8), values.copy(), [], []
    for step in range(5):
        loss, *parts = toy.numpy_gradients(values[:3], values[3:], step, 8)
        gradient = np.concatenate(parts)
        losses.append(loss)
        norms.append(np.linalg.norm(gradient))
        velocity = 0.9 * velocity + (gradient * min(1, 3 / norms[-1])).clip(-1.5, 1.5)
        values -= 0.05 * (1 - step / 5) * np.repeat([1, 2], [3, 5]) * velocity
        keep = min(0.3, (2 + step) / (11 + step))
        average = keep * average + (1 - keep) * values
    assert max(norms) > 3  # so the clipping did act

    saved = stored(tmp_path)
    for suffix, expected in (("", values), ("/ExponentialMovingAverage", average)):
        got = np.concatenate([saved["w" + suffix], saved["head/table" + suffix]])
        np.testing.assert_allclose(got, expected, atol=1e-5)
    assert saved["global_step"] == 5 and saved["global_step"].dtype == np.int64
    lines = logged(tmp_path)
    assert [line["step"] for line in lines] == [1, 2, 3, 4, 5]
    assert [line["seen_step"] for line in lines] == [0, 1, 2, 3, 4]
    np.testing.assert_allclose([line["loss"] for line in lines], losses, rtol=1e-5)
    np.testing.assert_allclose([line["data"] + line["decay"] for line in lines], losses, rtol=1e-5)
    np.testing.assert_allclose([line["gradient_norm"] for line in lines], norms, rtol=1e-5)


def first_step(name, g, w, rate):
    """Each optimiser's first update, from its textbook form."""
    if name == "ftrl":
        grown = np.sqrt(0.1 + g**2)
        return -(g - (grown - np.sqrt(0.1)) / rate * w) * rate / grown
    change = {
        "sgd": g,
        "momentum": g,
        "rmsprop": g / np.sqrt(0.9 + 0.1 * g**2 + 1e-10),
        "adam": np.sign(g),
        "adadelta": g * np.sqrt(1e-6 / (0.05 * g**2 + 1e-6)),
        "adagrad": g / np.sqrt(0.1 + g**2),
    }
    return w - rate * change[name]


@pytest.mark.parametrize(
    "name", ["sgd", "momentum", "rmsprop", "adam", "adadelta", "adagrad", "ftrl"]
)
def test_each_optimiser_takes_its_textbook_step(tmp_path, name):
    train(toy.LINEAR, tmp_path, "--steps", 1, *sets(optimizer__name=name))
    _, gradient, _ = toy.numpy_gradients(toy.W0, np.zeros(5), 0, 4)
    expected = first_step(name, gradient, toy.W0, 0.05)
    np.testing.assert_allclose(stored(tmp_path)["w"], expected, atol=1e-6)


def test_towers_and_micro_batches_are_interchangeable_with_statistics_and_dropout(tmp_path):
    for towers, accumulate in ((2, 1), (1, 2)):
        train(toy.NOISY, tmp_path / str(towers), *split(towers, accumulate), *sets(shuffle=True))
    by_towers, by_accumulation = stored(tmp_path / "2"), stored(tmp_path / "1")
    for name, value in by_towers.items():
        np.testing.assert_allclose(by_accumulation[name], value, atol=1e-6, err_msg=name)


def test_the_first_tower_alone_moves_the_statistics(tmp_path):
    train(toy.NOISY, tmp_path, "--steps", 1, *split(2, 2, total=16))
    saved, first = stored(tmp_path), toy.X[:4]
    np.testing.assert_allclose(saved["norm/moving_mean"], first.mean(0) / 2, atol=1e-6)
    np.testing.assert_allclose(saved["norm/moving_variance"], (1 + first.var(0)) / 2, atol=1e-6)


def test_failures_are_totalled_over_towers_and_micro_batches_and_warned_of(tmp_path):
    said = train(toy.LINEAR, tmp_path, "--steps", 3, *split(2, 2), *sets(fault="failures")).stderr
    counts = (toy.IDS == 4).reshape(3, 8).sum(1).tolist()
    assert [line["odd_rows"] for line in logged(tmp_path)] == counts
    assert f"{sum(counts)} odd rows up to step 3" in said


def test_frozen_variables_keep_their_bits(tmp_path):
    result = train(toy.NOISY, tmp_path, *sets(optimizer__freeze="[w, norm/*]"))
    saved = stored(tmp_path)
    assert saved["w"].tobytes() == toy.W0.tobytes()
    assert not saved["norm/moving_mean"].any() and (saved["norm/gamma"] == 1).all()
    assert saved["head/table"].any()
    assert "frozen: 9 parameters" in result.stderr


def test_both_input_modes_deliver_the_same_examples(tmp_path):
    for mode, workers in (("tf.data", 1), ("queue", 3)):
        options = sets(shuffle=True, input__workers=workers, input__processes=mode == "queue")
        train(toy.NOISY, tmp_path / mode, "--input", mode, "--steps", 9, *split(2, 2), *options)
    losses = [[line["loss"] for line in logged(tmp_path / mode)] for mode in ("tf.data", "queue")]
    assert losses[0] == losses[1] and len(losses[0]) == 9


@pytest.mark.parametrize(("towers", "accumulate"), SPLITS)
def test_state_is_carried_lane_by_lane_on_any_batch_axis(tmp_path, towers, accumulate):
    train(toy.CARRIED, tmp_path, "--steps", 6, *split(towers, accumulate, total=4))
    totals = np.cumsum((toy.Y * toy.X.sum(1)).reshape(6, 4), axis=0)
    lines = logged(tmp_path)
    assert [line["found"] for line in lines] == [0, 1, 1, 1, 1, 1]
    np.testing.assert_allclose([ln["mean_square"] for ln in lines], (totals**2).mean(1), rtol=1e-5)
    # Validation starts cold, although training has by now stored what its first windows read.
    (validation,) = logged(tmp_path, "val")
    assert validation["found"] == pytest.approx(20 / 24)
    assert validation["mean_square"] == pytest.approx((totals**2).mean(), rel=1e-5)


def test_summaries_and_traces_reach_the_event_file_and_train_nothing(tmp_path):
    options = sets(
        summaries__histograms_every=2, summaries__trace_every=2, summaries__images_every=3
    )
    train(toy.LINEAR, tmp_path / "watched", "--towers", 2, *options)
    train(toy.LINEAR, tmp_path / "plain", "--towers", 2)
    assert stored(tmp_path / "watched")["w"].tobytes() == stored(tmp_path / "plain")["w"].tobytes()

    (file,) = (tmp_path / "watched").glob("events.*")
    events = list(tf.train.summary_iterator(str(file)))
    steps, losses = {}, []
    for event in events:
        for value in event.summary.value:
            steps.setdefault(value.tag, []).append(event.step)
            losses += [value.simple_value] if value.tag == "loss" else []
    assert losses == [line["loss"] for line in logged(tmp_path / "watched")]
    assert steps["data"] == steps["decay"] == steps["learning_rate"] == [1, 2, 3, 4, 5]
    assert (steps["w"], steps["inputs/image"], steps["val/loss"]) == ([2, 4], [3, 5], [5])
    assert sum(bool(event.graph_def) for event in events) == 1

    traces = [
        e.tagged_run_metadata.run_metadata for e in events if e.HasField("tagged_run_metadata")
    ]
    devices = tf.RunMetadata.FromString(traces[0]).step_stats.dev_stats
    for tower in (0, 1):
        ran_on = {
            device.device[-5:]
            for device in devices
            for node in device.node_stats
            if node.node_name.startswith(f"tower_{tower}/pow") and "device:" in device.device
        }
        assert ran_on == {f"CPU:{tower}"}


@pytest.mark.parametrize(
    ("flags", "tolerance"), [(["--xla"], 1e-5), (["--precision", "mixed"], 2e-2)]
)
def test_xla_and_mixed_precision_follow_the_plain_losses(tmp_path, blobs, flags, tolerance):
    for name, extra in (("plain", []), ("fast", flags)):
        train(blobs, tmp_path / name, "--steps", 3, "--log-every", 1, "--profile", *extra)
    plain, fast = ([line["loss"] for line in logged(tmp_path / n)] for n in ("plain", "fast"))
    np.testing.assert_allclose(fast, plain, rtol=tolerance)
    if "--xla" in flags:
        plain, fast = (" ".join(traced_ops(tmp_path / name)) for name in ("plain", "fast"))
        assert "Conv2DBackpropFilter" in plain and "Xla" not in plain
        assert "Conv2DBackpropFilter" not in fast and "XlaRun" in fast
    else:
        assert fast != plain
