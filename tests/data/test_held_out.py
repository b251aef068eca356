"""Each family's split is the released one: another would move trained examples into validation."""

import pytest

from graphkit.data import hold_out
from graphkit.stages.deeplab.datasets import Collection
from graphkit.stages.deeplab.palette import PALETTE


def test_the_default_is_the_last_whole_fifth():
    for count in range(3000):
        head, tail = hold_out(range(count))
        assert ([*head, *tail], len(tail)) == (list(range(count)), count // 5)


@pytest.mark.parametrize(
    ("limits", "held"),
    [({"fewest_kept": 16, "fewest_held": 4}, 4), ({"fewest_kept": 17}, 0), ({"fewest_held": 5}, 0)],
)
def test_nothing_is_held_if_either_part_would_be_too_short(limits, held):
    assert list(map(len, hold_out(range(20), **limits))) == [20 - held, held]


@pytest.mark.parametrize(
    ("count", "held"), [(1, 0), (3, 0), (4, 1), (14, 1), (15, 2), (25, 2), (26, 3), (367, 37)]
)
def test_segmentation_holds_the_nearest_tenth(count, held):
    train, val = Collection("", range(count), (), (), PALETTE, None).split()
    assert (list(train), list(val)) == (list(range(count - held)), list(range(count - held, count)))
