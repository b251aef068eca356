"""Which examples are held out, and which of them are scored."""

from pathlib import Path

import numpy as np
import pytest

from graphkit.data import block_length, choose_held_out, hold_out, name_groups, representative


def test_the_tail_is_the_last_whole_fifth():
    """Stored runs have it, and another would move trained examples into validation."""
    for count in range(1, 1500):
        head, tail = hold_out(range(count))
        assert ([*head, *tail], len(tail)) == (list(range(count)), count // 5)
        assert np.flatnonzero(choose_held_out(count, "tail")).tolist() == list(tail)


@pytest.mark.parametrize(
    ("limits", "held"),
    [({"fewest_kept": 16, "fewest_held": 4}, 4), ({"fewest_kept": 17}, 0), ({"fewest_held": 5}, 0)],
)
def test_nothing_is_held_if_either_part_would_be_too_short(limits, held):
    assert list(map(len, hold_out(range(20), **limits))) == [20 - held, held]


def test_the_blocks_of_a_stored_run_never_change():
    held = np.flatnonzero(choose_held_out(100, 6)).tolist()
    assert held == [*range(24, 30), *range(54, 60), *range(92, 100)]


@pytest.mark.parametrize("count", [200, 500, 3000, 100_000])
def test_blocks_cover_the_data_and_keep_neighbours_together(count):
    held = choose_held_out(count, block_length(count))
    assert held.sum() == count // 5
    assert abs(np.flatnonzero(held).mean() / count - 0.5) < 0.13
    beside_training = held & ~(np.roll(held, 1) & np.roll(held, -1))
    assert beside_training.sum() / held.sum() < 0.26  # it is 0.96 for a random split


@pytest.mark.parametrize("period", [10, 50, 100, 200, 225, 250])
def test_blocks_do_not_keep_step_with_shards_that_are_each_sorted(period):
    count = 20_000
    phases = np.flatnonzero(choose_held_out(count, 45)) % period * 5 // period
    assert np.bincount(phases, minlength=5).min() > 0.1 * len(phases)


def test_appended_examples_never_move_a_trained_one_into_validation():
    rng = np.random.default_rng(0)
    for _ in range(100):
        before, added, block = rng.integers(25, 400), rng.integers(1, 400), int(rng.integers(1, 20))
        classes = rng.integers(0, 2, before + added) if rng.random() < 0.5 else None
        first = choose_held_out(
            before, block, classes=None if classes is None else classes[:before]
        )
        assert not (choose_held_out(before + added, block, classes=classes)[:before] & ~first).any()


def test_every_class_gives_its_share_and_groups_stay_whole():
    rng = np.random.default_rng(1)
    for _ in range(50):
        sizes = rng.integers(3, 9, 90)
        groups = rng.permutation(np.repeat(np.arange(90), sizes))
        held = choose_held_out(len(groups), 10, classes=groups % 3, groups=groups)
        assert not set(groups[held]) & set(groups[~held])
        for kind in range(3):
            own = groups % 3 == kind
            assert abs(held[own].sum() - own.sum() / 5) <= 5


def test_classes_too_small_for_a_fifth_take_turns_and_none_leaves_training():
    classes = np.repeat(np.arange(100), 3)
    held = choose_held_out(300, 10, classes=classes)
    assert 59 <= held.sum() <= 60 and len(set(classes[~held])) == 100


@pytest.mark.parametrize(
    "pattern",
    [
        "v{clip}_{frame}.png",
        "{clip}/{frame}.png",
        "2021_03_clip{clip}_{frame}_cam0.png",
        "frame{frame}_video{clip}.png",
        "IMG_{clip}_jpg.rf.{frame}f{clip}e.jpg",
    ],
)
def test_frames_are_grouped_by_folder_and_name(pattern):
    files = [Path(pattern.format(clip=n // 3, frame=n % 3)) for n in range(12)]
    assert name_groups(files, 4).tolist() == [n // 3 * 3 for n in range(12)]


def test_a_sample_has_every_phase_of_periodic_labels():
    for length, most, period in [(1000, 100, 10), (2000, 100, 10), (200, 100, 2), (640, 64, 5)]:
        chosen = np.array(representative(length, most))
        assert len(set(chosen)) == most and (chosen * most // length == np.arange(most)).all()
        assert np.abs(np.bincount(chosen % period) - most / period).max() <= 2
