"""`.csv`, `.tsv` and `.jsonl` give the values that were written, or name the line at fault."""

import csv
import io
import json
import tracemalloc

import pytest
from hypothesis import given, strategies as st

from graphkit import InputError
from support.imported import everything, sources

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0\x1a"))
ROWS = st.lists(
    st.tuples(st.integers(-(2**62), 2**62), st.floats(width=32, allow_nan=False), TEXT),
    min_size=1,
    max_size=5,
)


def read(folder, name, content, *names, overrides=()):
    (path := folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    names = names or sources(path, overrides=overrides).fields
    return {n: v.tolist() for n, v in everything(path, *names, overrides=overrides).items()}


@given(
    rows=ROWS,
    delimiter=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_table_gives_what_the_csv_module_wrote(tmp_path_factory, rows, delimiter, encoding):
    rows = [*rows, (0, 0.5, "words")]
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(
        [("n", "x", "the text"), *rows]
    )
    found = read(tmp_path_factory.mktemp("csv"), "a.csv", text.getvalue().encode(encoding))
    n, x, words = map(list, zip(*rows, strict=True))
    assert found == {"n": n, "x": x, "the_text": [word.encode() for word in words]}


@given(st.lists(st.tuples(st.lists(st.integers(0, 9), max_size=4), TEXT), max_size=4))
def test_json_lines_give_what_the_json_module_wrote(tmp_path_factory, rows):
    rows = [([], ""), *rows, ([7], "last")]
    lines = [json.dumps({"ids": ids, "a": {"b": b}}, ensure_ascii=False) for ids, b in rows]
    longest = max(len(ids) for ids, _ in rows)
    assert read(tmp_path_factory.mktemp("jsonl"), "a.jsonl", "\r\n".join(lines)) == {
        "a_b": [b.encode() for _, b in rows],
        "ids": [ids + [0] * (longest - len(ids)) for ids, _ in rows],
        "ids_length": [len(ids) for ids, _ in rows],
    }


def test_the_last_cell_can_decide_a_type(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,b,c,d\n" + "1,1,1,1\n" * 300 + f"2,2.5,x,{2**64}\n")
    types = [field.dtype for field in sources(path).fields.values()]
    assert types == ["int64", "float32", "string", "string"]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "sep=;\n\na;b;\n1;x;\n;;\n2;;\n", {"a": [1, 2], "b": [b"x", b""]}),
        ("a.csv", ',a, b\n0, \u22121, "x, y"\n', {"a": [-1], "b": [b"x, y"]}),
        ("a.tsv", 'a\tb\n"No," he\t1\n"x\t2\n', {"a": [b'"No," he', b'"x'], "b": [1, 2]}),
        ("a.tsv", 'a\tb\n"x\t1\ny"\t2\n', {"a": [b'"x', b'y"'], "b": [1, 2]}),
        ("a.jsonl", '{"a": 1, "b": true}\n\n{"b": false, "a": 0.5}', {"a": [1, 0.5], "b": [1, 0]}),
        (
            "a.jsonl",
            '{"box": []}\n{"box": [[1, 2]]}\n',
            {"box": [[[0, 0]], [[1, 2]]], "box_length": [0, 1]},
        ),
    ],
)
def test_files_as_people_write_them(tmp_path, name, content, expected):
    assert read(tmp_path, name, content) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'a,b\n1,"x\ny"\n,z\n', "line 4: 'a' is empty.*data.fields.a.dtype=string"),
        ("a.csv", "a,b\n1,2\nNA,3\n", "line 3: 'a' holds 'NA'"),
        ("a.csv", "a;b\n1,5;2\n", "line 2: 'a' holds '1,5'"),
        ("a.csv", "a,b\n1,2\n1,2,3\n", "line 3: the row has 3 cells"),
        ("a.csv", "Results,\na,b\n1,2\n", "line 2: the row has 2 cells"),
        ("a.csv", "a,b\n1,2\na,b\n", "line 3: this repeats the header"),
        ("a.csv", "a\n1\n\n2\n", "line 3: the only cell is empty"),
        ("a.csv", "1,2\n3,4\n", "line 1: this is no header"),
        ("a.csv", "a,a\n3,4\n", "line 1: two columns are named 'a'"),
        ("a.csv", 'a,b\n1,"x\n2,y\n', "line 2: a cell cannot be read"),
        ("a.csv", b"a,b\n1,caf\xe9\n", "line 2 has the byte 0xE9"),
        ("a.csv", "", "holds no example"),
        ("a.jsonl", '{"a": 1}\n{"a": 2,}', "line 2: this is not JSON"),
        ("a.jsonl", '[{"a": 1}]', "line 1: .* is not an object"),
        ("a.jsonl", '{"a": 1}\n{"b": 1}', "line 2: 'a' is missing"),
        ("a.jsonl", '{"b": 1}\n{"a": 1}', "line 1: 'a' is missing"),
        ("a.jsonl", '{"a": 1}\n{"a": null}', "line 2: 'a' holds null"),
        ("a.jsonl", '{"a": 1}\n{"a": "2"}', "line 2: 'a' mixes strings and numbers"),
        ("a.jsonl", '{"a": 1}\n{"a": [2]}', "line 2: 'a' is nested in more or fewer"),
        ("a.jsonl", '{"a": [[1], [2, 3]]}', "line 1: 'a' has lists of unequal lengths"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(tmp_path, name, content, "a")


def test_a_declared_string_keeps_its_digits_and_other_columns_may_have_gaps(tmp_path):
    overrides = ["data.fields.zip.dtype=string"]
    found = read(tmp_path, "a.csv", "zip,age\n007,\n12,3\n", "zip", overrides=overrides)
    assert found == {"zip": [b"007", b"12"]}


def test_a_text_file_is_never_held_whole(tmp_path):
    (path := tmp_path / "a.csv").write_text("n,text\n" + f"1,{'x' * 4000}\n" * 8000)
    tracemalloc.start()
    found = sources(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found.for_evaluation()) == 8000
    assert peak < path.stat().st_size / 4
