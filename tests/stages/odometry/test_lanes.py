import numpy as np
import pytest

from graphkit.data.dataset import READ_KEY, WRITE_KEY
from graphkit.stages.odometry.lanes import Lanes, Layout
from graphkit.stages.odometry.options import ModelOptions
from graphkit.stages.odometry.stage import Odometry
from graphkit.stages.odometry.synthetic import SyntheticDrive
from support.notices import warned
from support.odometry import TINY, odometry_config


def numbered_lanes(layout, *lengths):
    """Lanes whose frames hold their own number, plus 1000 for each drive before theirs."""
    drives = [SyntheticDrive(ModelOptions(), n, k, False) for k, n in enumerate(lengths)]
    lanes = Lanes(drives, layout, "")
    lanes.frame = lambda drive, number: np.full((1, 1, 1), number + 1000 * drives.index(drive))
    return lanes


@pytest.mark.parametrize("seed", range(12))
def test_each_window_starts_where_the_state_it_reads_was_left(seed):
    rng = np.random.default_rng(seed)
    window = int(rng.integers(1, 5))
    layout = Layout(window, int(rng.integers(1, window + 1)), seed % 6 + 1, seed % 4 < 3)
    lengths = layout.fewest_frames + rng.integers(0, 20, 2)
    lanes = numbered_lanes(layout, *lengths)
    examples = [lanes.example(index, rng) for index in range(len(lanes))]
    shown = {example[WRITE_KEY]: example["frames"].ravel() for example in examples}

    assert len(shown) == len(lanes)
    assert len({tuple(frames) for frames in shown.values()}) == len(lanes)
    for example, frames in zip(examples, shown.values(), strict=True):
        assert (frames % 1000 < lengths[int(example["sequence"])]).all()
        if example[READ_KEY] >= 0:
            before = shown[example[READ_KEY]]
            assert (frames[0], frames[1] - frames[0]) == (
                before[layout.stride],
                before[1] - before[0],
            )
    directions = 2 if layout.two_way and layout.lanes > 1 else 1
    assert sum(example[READ_KEY] < 0 for example in examples) == 2 * directions


def test_the_fewest_frames_fill_exactly_one_batch():
    layout = Layout(4, 3, 5, two_way=True)
    assert layout.fewest_frames == 11
    assert [layout.batches(frames) for frames in (2, 10, 11, 19, 20)] == [0, 0, 1, 1, 2]


def test_later_epochs_shuffle_whole_batches():
    lanes = numbered_lanes(Layout(2, 2, 4), 40, 50)
    rng = np.random.default_rng(0)
    assert lanes.order(0, rng).tolist() == list(range(40))
    shuffled = lanes.order(1, rng)
    assert sorted(shuffled) == list(range(40)) != shuffled.tolist()
    assert (shuffled.reshape(-1, 4) % 4 == np.arange(4)).all()
    assert (np.diff(shuffled.reshape(-1, 4)) == 1).all()


@pytest.mark.parametrize(
    ("sensor", "signs"), [("camera", [-1, -1, -1, 1, 1, 1]), ("lidar", [1, -1, 1, 1, -1, 1])]
)
def test_a_backward_lane_reverses_rates_but_not_accelerations(sensor, signs):
    drive = SyntheticDrive(ModelOptions(sensor=sensor, height=4, width=16), 4, 0, False)
    drive.imu = np.random.default_rng(0).uniform(1, 2, (3, 7))
    lanes = Lanes([drive], Layout(3, 3, 2, two_way=True), "")
    forward, backward = lanes.example(0, None), lanes.example(1, None)
    np.testing.assert_array_equal(backward["imu"], forward["imu"][::-1] * signs)
    np.testing.assert_array_equal(backward["dt"], forward["dt"][::-1])
    np.testing.assert_allclose(
        backward["motions"][:, :2:-1], forward["motions"][::-1, :2:-1] * signs[:3], atol=1e-4
    )
    columns = slice(None, None, -1 if sensor == "lidar" else 1)
    np.testing.assert_array_equal(backward["frames"], forward["frames"][::-1, :, columns])


def test_synthetic_validation_drives_are_not_trained_on():
    splits, warnings = warned(Odometry(odometry_config(*TINY)).training_data)
    train, val = splits.train.drives[0], splits.val.drives[0]
    assert np.abs(train.poses - val.poses).max() > 1
    assert not warnings
