import random
from pathlib import Path

import pytest

from graphkit import InputError
from graphkit.formats.frames import by_frame, frame_key


def test_padding_and_case_never_part_one_frame_nor_join_two():
    chance = random.Random(0)
    for prefix in ("", "frame-", "Scan_2_"):
        for number in range(1200):
            name = f"{prefix}{number:0{chance.randint(1, 10)}}"
            assert frame_key(chance.choice([name, name.upper()])) == f"{prefix.lower()}{number}"


def test_zeros_after_a_point_count():
    assert frame_key("1305031102.05") != frame_key("1305031102.5")


def test_two_files_for_one_frame_are_named():
    with pytest.raises(InputError, match=r"d/1\.png and 01\.jpg are the same frame"):
        by_frame([Path("d/1.png"), Path("d/01.jpg")])


def test_unrelated_pictures_may_differ_in_padding_alone():
    files = [Path(name) for name in ("1.png", "01.png", "002.png")]
    assert list(by_frame(files, key=str)) == ["1", "01", "002"]
    with pytest.raises(InputError, match="the same frame"):
        by_frame([*files, Path("01.jpg")], key=str)
