"""Fields that vary in size or hold strings, from a data set to an update."""

import numpy as np
import pytest
from hypothesis import given, strategies as st

from graphkit import Field, InputError
from graphkit.data.batches import fit_batch, stack_examples
from graphkit.data.dataset import data_checksum
from graphkit.testing import check_stage
from support import ragged
from support.cli import graphkit_json, logged, sets, stored, train
from support.gpus import pretend_gpus
from support.ragged import SENTENCES, TITLES, TOKENS, Lines


def stacked(field, values):
    examples = [{"x": value} for value in values]
    return stack_examples({"x": field}, examples, Lines(), range(len(values)))["x"]


def ragged_lists(items):
    return st.lists(st.lists(items, max_size=4), min_size=1, max_size=4)


@given(ragged_lists(st.lists(st.integers(-9, 9), min_size=2, max_size=2)), st.integers(0, 2))
def test_rows_are_padded_with_zeros_to_the_longest(boxes, axis):
    longest = max(map(len, boxes))
    batch = np.moveaxis(stacked(Field((None, 2), "int32", axis), boxes), axis, 0)
    assert (batch.dtype, batch.shape) == (np.int32, (len(boxes), longest, 2))
    assert batch.tolist() == [own + [[0, 0]] * (longest - len(own)) for own in boxes]


@given(ragged_lists(st.text() | st.binary()))
def test_strings_keep_every_byte(lines):
    longest = max(map(len, lines))
    encoded = [[w.encode() if isinstance(w, str) else w for w in line] for line in lines]
    expected = [line + [b""] * (longest - len(line)) for line in encoded]
    assert stacked(Field((None,), "string"), lines).tolist() == expected


def test_each_varying_axis_has_its_own_longest():
    batch = stacked(Field((None, None)), [[[1, 2]], [[3], [4]]])
    assert batch.tolist() == [[[1, 2], [0, 0]], [[3, 0], [4, 0]]]


def test_a_whole_batch_of_text_is_encoded():
    batch = fit_batch({"x": Field((), "string")}, {"x": np.array(["é", ""])}, Lines(), [0, 1])
    assert batch["x"].tolist() == [b"\xc3\xa9", b""]


@pytest.mark.parametrize(
    ("field", "values", "message"),
    [
        (Field((2,)), [[1, 2], [1]], r"has shape \[1\].*data.fields.x.shape=\[null\]"),
        (Field((None, 2)), [[], [[1, 2, 3]]], r"has shape \[1, 3\]"),
        (Field((None, None)), [[], [[1], [2, 3]]], "has rows of unequal lengths"),
        (Field((None,), "int32"), [[1], [0.5]], "holds 0.5"),
        (Field((), "string"), ["a", 3], "holds 3, which is not a string"),
    ],
)
def test_the_example_at_fault_is_named(field, values, message):
    with pytest.raises(InputError, match=f"example 1: field 'x' {message}"):
        stacked(field, values)


def test_the_checksum_follows_strings_and_lengths_and_not_addresses(monkeypatch):
    def checksum(tokens=TOKENS, titles=TITLES):
        monkeypatch.setattr(ragged, "TOKENS", tokens)
        monkeypatch.setattr(ragged, "TITLES", titles)
        fields = {"tokens": Field((None,), "int64"), "title": Field((), "string")}
        return data_checksum(Lines(), fields)

    assert checksum() == checksum(titles=[title.encode() for title in TITLES])
    assert checksum() != checksum(titles=["A", *TITLES[1:]])
    untitled = [""] * len(TOKENS)
    assert checksum(titles=untitled) != checksum([[1, 2], [3], *TOKENS[2:]], untitled)


@pytest.mark.parametrize(
    "flags",
    [
        ["--towers", 1],
        ["--towers", 2],
        ["--towers", 4, *sets(input__mode="queue")],
        ["--num-gpus", 2],
        pytest.param(["--towers", 2, *sets(input__processes="true")], marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_the_update_is_the_same_for_any_towers_and_input(tmp_path, monkeypatch, flags):
    if "--num-gpus" in flags:
        pretend_gpus(monkeypatch)
    train(SENTENCES, tmp_path / "run", *flags)
    assert [line["width"] for line in logged(tmp_path / "run")] == [5, 0, 3]
    # The loss is linear, so each gradient is a count over the batch of 4. The batches have 20 + 0
    # + 12 places, of which 15 hold a token of 2 letters, and the titles have 28 bytes.
    weights = stored(tmp_path / "run")
    np.testing.assert_allclose(
        weights["table"], 1 - 0.1 * np.array([17, 4, 4, 4, 3]) / 4, atol=1e-6
    )
    np.testing.assert_allclose(weights["scale"], 1 - 0.1 * (30 + 28) / 4, atol=1e-6)
    assert len(logged(tmp_path / "run", "val")) == 1


def test_such_a_stage_resumes_exactly_and_passes_its_checks():
    check_stage(SENTENCES)
    assert graphkit_json("check-data", "--stage", SENTENCES)["problems"] == []
    assert graphkit_json("inspect-graph", "--stage", SENTENCES)
