"""The text readers give back what was written, however it was saved, and refuse the rest."""

import codecs
import json

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.spatial.transform import Rotation

from graphkit import InputError
from graphkit.config.yaml_text import read_settings
from graphkit.formats.kitti import Calibration
from graphkit.formats.text import read_lines, read_numbers
from graphkit.formats.trajectories import read_poses

ENCODINGS = {
    "utf-8": b"",
    "utf-8-sig": b"",
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
}
numbers = st.floats(-1e12, 1e12, allow_nan=False)
separators = st.sampled_from([" ", "\t", "   ", ", ", ";", " ; ", "\u00a0"])
notations = st.sampled_from(["{!r}", "{:.17e}", "{:+.17g}"])
fillers = st.sampled_from([[], [""], ["  \t"], ["# größe 1 2 3"]])


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("text") / "file.txt"


def saved(draw, lines):
    """The bytes of `lines` as some editor would save them, and the number of each line."""
    written, places = [], []
    for line in lines:
        written += draw(fillers)
        written.append(line + draw(st.sampled_from(["", " ", " # 7"])))
        places.append(len(written))
    ending = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    encoding = draw(st.sampled_from(sorted(ENCODINGS)))
    text = ending.join(written) + draw(st.sampled_from(["", ending]))
    return ENCODINGS[encoding] + text.encode(encoding), places


def table_lines(draw, rows):
    separator, notation = draw(separators), draw(notations)
    return [separator.join(notation.format(float(value)) for value in row) for row in rows]


@given(st.lists(st.lists(numbers, min_size=1, max_size=5), max_size=5), st.data())
def test_numbers_and_their_line_numbers_come_back(file, rows, data):
    content, places = saved(data.draw, table_lines(data.draw, rows))
    file.write_bytes(content)
    lines = read_lines(file)
    assert [line.numbers().tolist() for line in lines] == rows
    assert [line.number for line in lines] == places
    assert read_numbers(file).tolist() == [value for row in rows for value in row]


@given(st.integers(0, 2**16), st.sampled_from([8, 12, 13, 16]), st.data())
def test_poses_come_back_from_every_layout(file, seed, columns, data):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(1, 5))
    turns, poses = (
        Rotation.from_rotvec(rng.normal(size=(count, 3))),
        np.tile(np.eye(4), (count, 1, 1)),
    )
    poses[:, :3, :3], poses[:, :3, 3] = turns.as_matrix(), rng.normal(0, 1000, (count, 3))
    first = np.cumsum(rng.integers(1, 4, count))
    rows = {
        8: np.column_stack([first / 8, poses[:, :3, 3], turns.as_quat()]),
        12: poses.reshape(count, 16)[:, :12],
        13: np.column_stack([first, poses.reshape(count, 16)[:, :12]]),
        16: poses.reshape(count, 16),
    }[columns]
    file.write_bytes(saved(data.draw, table_lines(data.draw, rows))[0])
    found = read_poses(file)
    np.testing.assert_allclose(found.poses, poses, atol=1e-12)
    np.testing.assert_equal(found.times, first / 8 if columns == 8 else None)
    np.testing.assert_equal(found.frames, first if columns == 13 else None)


words = st.text("abcXYZ019_-./ é", min_size=1, max_size=8)
keys = st.sampled_from(["alpha", "beta", "on", "no", "rate"])


@given(st.dictionaries(keys, st.dictionaries(keys, words, min_size=1), min_size=1), st.data())
def test_settings_come_back_as_text(file, settings, data):
    indent, lines = data.draw(st.sampled_from(["  ", "    ", "\t", "\u00a0\u00a0"])), []
    for section, values in settings.items():
        lines.append(f"{section}:")
        lines += [f"{indent}{k}: {json.dumps(v, ensure_ascii=False)}" for k, v in values.items()]
    file.write_bytes(saved(data.draw, lines)[0])
    assert read_settings(file) == settings


fragments = st.sampled_from(
    [
        "1",
        "0",
        "-2.5",
        "1e999",
        "nan",
        "inf",
        ",",
        ";",
        " ",
        " 0 0 0 ",
        "\n",
        "#",
        ":",
        "P2",
        "[",
        "&",
    ]
)


@pytest.mark.parametrize("read", [read_numbers, read_poses, read_settings, Calibration])
@given(
    content=st.binary(max_size=40) | st.lists(fragments, max_size=30).map("".join).map(str.encode)
)
def test_any_other_content_is_read_or_refused_by_name(file, read, content):
    file.write_bytes(content)
    try:
        read(file)
    except InputError as error:
        assert str(file) in str(error)


def test_a_matrix_written_column_by_column_is_refused(file):
    file.write_text("1 0 0 0  0 1 0 0  0 0 1 0  4 5 6 1")
    with pytest.raises(InputError, match="line 1: the last row"):
        read_poses(file)


def test_a_lost_pose_is_an_error_unless_the_caller_allows_it(file):
    file.write_text("1 0 0 4 0 1 0 5 0 0 1 6\n" + "-inf " * 16)
    first, lost = read_poses(file, allow_lost=True).poses
    assert first[:, 3].tolist() == [4, 5, 6, 1] and np.isnan(lost).all()
    with pytest.raises(InputError, match="line 2"):
        read_poses(file)
