"""Python 2 files get Python 2.7's meaning, and keep their own line numbers."""

import ast
import builtins
import hashlib
import io
import random
import traceback

import numpy as np
import pytest

from graphkit.errors import InputError
from graphkit.stage.plugins import is_function
from graphkit.tf1_shim.importer import Importer
from graphkit.tf1_shim.old_python import builtins_for, renamed_module
from graphkit.tf1_shim.source import compile_source, first_python2_file
from support.python2_programs import PROGRAMS


def run(source, python2=True, **names):
    """Run text or bytes as the file old.py, and return its globals."""

    def old_import(name, *rest):
        return renamed_module(name, python2) or __import__(name, *rest)

    content = source.encode() if isinstance(source, str) else source
    names["__builtins__"] = vars(builtins) | builtins_for(python2) | {"__import__": old_import}
    exec(compile_source(content, "old.py", python2), names)
    return names


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("graphkit.tf1_shim.python2.cache.user_cache_path", tmp_path.joinpath)
    state = random.getstate()
    yield
    random.setstate(state)


@pytest.mark.parametrize("subject", PROGRAMS)
def test_a_program_prints_what_python_2_printed(subject, capsys):
    source, printed = PROGRAMS[subject]
    run(source)
    assert capsys.readouterr().out == printed.removeprefix("\n")


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbfword = u'\xc3\xa9'\r\nif 1:\r\n\tn = 1L\r\n        n += 1",
        b"#!/bin/python\n# vim: fileencoding=latin-1\nword = u'\xe9'\rn = 02\n  ",
        b"# coding: utf-8\n# \xff\nclass A:\n  '\\xff'\nword = '\xc3\xa9'\n\x0cn = 5 / 2\n",
    ],
)
def test_encodings_line_ends_and_tabs_are_read_as_python_2_read_them(content):
    names = run(content)
    assert (names["word"], names["n"]) == ("é", 2)


@pytest.mark.parametrize(
    ("source", "is_sign"),
    [
        ("print 'a'", True),
        ("if 1:\n\tx = 1\n        y = 2", True),
        ("path = 'C:\\Users'", True),
        ("def f():\n  from os import *", True),
        ("print('a')", False),
        ("x.cuda(async=True)", False),
        ("print(f'{x}', async=True)", False),
        ("print 'a'\ndef (", False),
        ("print 'a'\nx = f'{y}'", False),
        ("print 'a'\ndef f(x: int): pass", False),
        ("print 'a' # é", False),
        ("from __future__ import print_function\nprint 'a'", False),
        ("print 'a'\nreturn", False),
        ("x = $\0", False),
    ],
)
def test_only_a_file_that_needs_python_2_is_a_sign_of_it(source, is_sign, tmp_path):
    (file := tmp_path / "a.py").write_text(source, "utf-8")
    assert first_python2_file([tmp_path / "absent.py", file]) == (file if is_sign else None)


def test_a_translation_is_kept_until_the_file_or_the_entry_changes(tmp_path, monkeypatch):
    padding = "#" * 3000
    assert run(f"x = 7L / 2 {padding}")["x"] == 3
    assert run(f"x = 9L / 2 {padding}")["x"] == 4
    (entry,) = (tmp_path / "graphkit/python2").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert run(f"x = 9L / 2 {padding}")["x"] == 4
    monkeypatch.delattr("graphkit.tf1_shim.source._compile")
    assert run(f"x = 9L / 2 {padding}")["x"] == 4


def test_a_later_scan_parses_only_what_has_changed(tmp_path, monkeypatch):
    large, small = tmp_path / "large.py", tmp_path / "small.py"
    large.write_text("#" * 2_000_000)
    small.write_text("print(1)")
    assert first_python2_file([large, small]) is None
    small.write_text("print 1")
    parsed = []
    monkeypatch.setattr("graphkit.tf1_shim.python2.recognition.is_python3", parsed.append)
    assert first_python2_file([large, small]) == small
    assert parsed == [b"print 1"]


def test_numpy_reads_and_writes_files_that_are_open_in_any_mode():
    source = """
with open("a", "w") as f: np.save(f, np.arange(2)); np.arange(3).tofile(f)
with open("a") as f: x = [np.load(f), np.fromfile(f, int)]
with open("b", "wb") as f: np.savetxt(f, [4, 5])
x += [np.loadtxt(open("b", "rb")), np.frombuffer(open("b", "rb").read(1), "u1")]
"""
    assert [a.tolist() for a in run(source, np=np)["x"]] == [[0, 1], [0, 1, 2], [4, 5], [ord("4")]]


def test_async_is_a_name_in_python_3_too():
    names = run("def f(async): return async / 2  # async\nx = f(async=1), 'async'", python2=False)
    assert names["x"] == (0.5, "async")


@pytest.mark.parametrize("sign", ["f'{1}'", "print(end='')", "# é", "def f(*, a): pass"])
def test_a_file_that_python_2_could_not_run_keeps_its_meaning(sign):
    assert run(f"{sign}\nx = 1 / 2, round(2.5), range(2)")["x"] == (0.5, 2, range(2))


def test_a_syntax_error_names_the_broken_line_and_not_the_first_print():
    with pytest.raises(SyntaxError) as caught:
        run("print 'a'\n\nx = = 1\n")
    assert (caught.value.filename, caught.value.lineno) == ("old.py", 3)


def test_a_loop_over_a_huge_range_makes_no_list():
    assert run("for i, n in enumerate(range(5, 10 ** 15)):\n  if i == 2: break")["n"] == 7


def test_input_evaluates_its_line(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("7 / 2\n7 / 2\n"))
    assert run("x = input(), raw_input()")["x"] == (3, "7 / 2")


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("def f():\n  exec 'a = 1'\n  return a\nf()", "exec assigns 'a'"),
        ("import sys\nsys.setdefaultencoding('gbk')", "only UTF-8"),
        ("class A:\n  class __metaclass__(type): pass", "Define it before"),
    ],
)
def test_a_meaning_that_cannot_be_kept_is_refused(source, said):
    with pytest.raises(NotImplementedError, match=said):
        run(source)


def test_numpy_integers_are_floored_and_in_place_division_stays_in_place():
    source = "alias = a\na /= 2\nx = [a / 2, 7 / a, a / 2., a[0] / 2, [7, 7] / a, f / 2]"
    names = run(source, a=np.array([7, -7]), f=np.ones(1))
    assert names["alias"].tolist() == [3, -4]
    expected = [[1, -2], [2, -2], [1.5, -2], 1, [2, -2], [0.5]]
    assert [value.tolist() for value in names["x"]] == expected


def test_a_pickle_from_python_2_gives_both_its_words_and_its_arrays():
    # ["é", np.array([195, 169], np.uint8)] at protocol 0: both hold the same two bytes.
    pickled = (
        b"(lp0\nS'\\xc3\\xa9'\nacnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\n"
        b"tR(I1\n(I2\ntcnumpy\ndtype\n(S'u1'\nI0\nI1\ntR(I3\nS'|'\nNNNI-1\nI-1\nI0\ntbI00\n"
        b"S'\\xc3\\xa9'\ntba."
    )
    word, array = run("import cPickle\nx = cPickle.loads(data)", data=pickled)["x"]
    assert (word, array.tolist()) == ("é", [195, 169])


#: Statements over several lines. FAIL marks where a test may put a failing call.
PIECES = [
    "print >>out, 1, \\\n  FAIL, (2,\n  FAIL),",
    "x = '''a\n\nb''' + str(FAIL)",
    "x = ('a'  # comment\n\n  'b\\\nc', FAIL)",
    "def f((a,\n  b), c=FAIL):\n\t'doc'\n\treturn FAIL\nf((1, 2))",
    "(lambda (a,\n  b):\n  FAIL)((1, 2))",
    "try:\n\traise KeyError, \\\n  (FAIL,\n 1)\nexcept KeyError, (a,\n b):\n        FAIL",
    "x = [i / 1\n  for i in 1,\n  FAIL]\ni /= \\\n  FAIL",
    "exec \\\n  'pass' in {1:\n  FAIL}",
    "x = (`1,\n  FAIL`).join(\n  [])\n# comment\n",
    "class A:\n  n = 1\n  m = [n <\n    FAIL for i in [0L]]",
    "x = ({}\n  .get(1, {})\n  .has_key(\n  FAIL))",
]


@pytest.mark.parametrize("seed", range(40))
def test_a_traceback_names_the_line_on_which_the_call_stands(seed):
    rng = random.Random(seed)
    parts = "\n".join(rng.choices(PIECES, k=5)).split("FAIL")
    chosen = rng.randrange(1, len(parts))
    before, after = "1".join(parts[:chosen]), "1".join(parts[chosen:])
    source = f"import StringIO; out = StringIO.StringIO()\n{before}fail(){after}"
    with pytest.raises(ZeroDivisionError) as caught:
        run(source.replace("\n", rng.choice(["\n", "\r\n"])), fail=lambda: 1 / 0)
    frames = [frame for frame in traceback.extract_tb(caught.tb) if frame.filename == "old.py"]
    assert frames[-1].lineno == before.count("\n") + 2


def importer(folder, monkeypatch, **sources):
    """Write files, with "__" for a slash in their names, and return the importer of model.py."""
    monkeypatch.setattr("graphkit.tf1_shim.importer.require_trusted_code", lambda *paths: None)
    for name, source in sources.items():
        file = folder / f"{name.replace('__', '/').replace('INIT', '__init__')}.py"
        file.parent.mkdir(exist_ok=True)
        file.write_text(source)
    return Importer(folder / "model.py", "model", folder)


def test_a_stage_is_python_2_if_it_imports_such_a_file(tmp_path, monkeypatch):
    made = importer(
        tmp_path,
        monkeypatch,
        model="def model():\n  from nets import first\n  return 7 / 2, first.string.NAME",
        nets__INIT="",
        nets__first="import string, second",
        nets__second="n = 1L",
        nets__string="NAME = 'sibling'",
    )
    with made.active():
        assert made.load().model() == (3, "sibling")
    assert len(made.digests()) == 5


def test_a_python_2_file_that_a_stage_does_not_import_changes_nothing(tmp_path, monkeypatch):
    source = "x = 7 / 2\nif x < 0:\n    import old"
    made = importer(tmp_path, monkeypatch, model=source, old="print 1")
    assert made.load().x == 3.5
    digest = hashlib.sha256(ast.unparse(ast.parse(source)).encode()).hexdigest()
    assert made.digests() == [f"model.py {digest[:12]}"]


def test_a_python_2_file_that_a_stage_finds_late_is_refused(tmp_path, monkeypatch):
    made = importer(tmp_path, monkeypatch, model="if True:\n  import old", old="print 1")
    with pytest.raises(InputError, match="import it at the top of model"), made.user_errors():
        made.load()


TENSORS = """
import tensorflow as tf
def model():
    n, v = tf.constant([7, -7]), tf.Variable(7)
    halves = tf.data.Dataset.from_tensors(7).map(lambda i: i / 2).make_one_shot_iterator()
    feature = tf.train.Feature(bytes_list=tf.train.BytesList(value=[u"a".encode("utf-8")]))
    feature.bytes_list.value.append("b")
    with tf.gfile.GFile("picture", "w") as f:
        f.write("\\xff\\xd8\\0")
    picture = tf.gfile.FastGFile("picture", "r").read()
    upper = tf.py_func(lambda s: {"a": "A"}[s], [tf.constant("a")], tf.string)
    with tf.Session() as session:
        session.run(v.initializer)
        numbers = session.run([n / 2, 15L / n, v / 2, tf.to_float(v) / 2, halves.get_next()])
        words = session.run({"w": tf.constant(["a", "b"])})["w"]
        texts = [{"b": 1}[words[1]], "%s" % upper.eval(), feature.bytes_list.value[1] == "b"]
    return [x.tolist() for x in numbers], int(tf.zeros(7).shape[0] / 2), texts, picture
"""


@pytest.mark.slow
def test_tensors_divide_and_give_strings_as_in_python_2(tmp_path, monkeypatch):
    import tensorflow as tf

    from graphkit.tf1_shim.behaviour import tensorflow_1

    made = importer(tmp_path, monkeypatch, model=TENSORS)
    with tensorflow_1(), tf.Graph().as_default(), made.active():
        found = made.load().model()
    assert found == ([[3, -4], [2, -3], 3, 3.5, 3], 3, [1, "A", True], b"\xff\xd8\0")


def test_a_stage_in_python_2_may_be_a_function_but_not_a_class(tmp_path):
    (tmp_path / "old.py").write_text("print 1\ndef model(x): pass\nclass Model: pass")
    assert is_function("old.py:model")
    with pytest.raises(InputError, match="If this is Python 2"):
        is_function("old.py:Model")
