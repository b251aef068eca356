"""A user's files get the libraries of their time, and everything else keeps today's."""

import ast
import gc
import json
import pickle
import re
import runpy
import subprocess
import sys
import textwrap
import traceback
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from hypothesis import given, strategies as st
from PIL import Image, ImageFont

from graphkit.imported.data.own import open_own
from graphkit.tf1_shim import old_libraries
from graphkit.tf1_shim.importer import Importer
from graphkit.tf1_shim.old_libraries.arithmetic import with_old_promotion
from graphkit.trusted import trust

USES = Path(__file__).with_name("old_libraries") / "uses.py"
RECORDED = json.loads(USES.with_suffix(".json").read_text())


@pytest.fixture(scope="module")
def uses():
    trust(f"{USES}:cases", remember=False)
    importer = Importer(USES, "cases", USES.parent)
    with old_libraries.old_results():
        return importer, importer.load()


def run(source, **names):
    """Run `source` after rewriting it, and return its variables."""
    tree = old_libraries.rewrite(ast.parse(textwrap.dedent(source)))
    exec(compile(tree, "program.py", "exec"), names)
    return names


@pytest.mark.parametrize("name", RECORDED)
def test_a_use_gives_what_the_old_library_gave(uses, name):
    importer, module = uses
    with old_libraries.old_results(), importer.active():
        got = module.described(getattr(module, f"case_{name}")())
    for position, (actual, expected) in enumerate(zip(got, RECORDED[name], strict=True)):
        assert actual == expected, position


def test_members_are_gone_again_after_the_block():
    getitem, printing = pd.Series.__getitem__, np.get_printoptions()
    with old_libraries.old_results(), old_libraries.restored(), old_libraries.restored():
        assert pd.Series(["a"]).as_matrix().dtype == object
    assert not hasattr(pd.Series, "as_matrix")
    assert not hasattr(h5py.Dataset, "value")
    assert not hasattr(ImageFont.ImageFont, "getsize")
    assert pd.Series.__getitem__ is getitem
    assert pd.Series(["a"]).dtype == "str"
    assert np.get_printoptions() == printing


def test_other_code_keeps_the_present_default_filter():
    image = Image.fromarray(np.array([[0, 200]], np.uint8))
    with old_libraries.old_results(), old_libraries.restored():
        assert image.resize((1, 1)).getpixel((0, 0)) == 100
        assert run("small = image.resize((1, 1))", image=image)["small"].getpixel((0, 0)) == 200


def test_a_models_files_keep_every_result_that_todays_libraries_give(tmp_path):
    np.save(tmp_path / "objects.npy", {"a": 1})
    source = f"""
        import h5py, numpy as np, pandas as pd
        from PIL import Image
        from scipy import stats

        with h5py.File({str(tmp_path / "words.h5")!r}, "w") as file:
            file["words"] = ["a"]
            results = [file["words"][0]]
        table = pd.DataFrame({{"k": ["a.b", "a.b"], "v": [1.0, 3.0]}})
        results += [
            Image.fromarray(np.array([[0, 200]], np.uint8)).resize((1, 1)).getpixel((0, 0)),
            np.unique([[1], [2]], return_inverse=True)[1].shape,
            [np.bool, np.float32(1), stats.mode([1, 1])[0], table.k.dtype],
            [pd.get_dummies(table.k).dtypes, table.k.str.replace("..", "")],
            table.groupby(["k"]).sum(),
            [key for key, _ in table.groupby(["k"])],
        ]
        try:
            np.load({str(tmp_path / "objects.npy")!r})
        except ValueError:
            results = repr(results)
    """
    (file := tmp_path / "data.py").write_text(textwrap.dedent(source))
    trust(f"{file}:results", remember=False)
    assert Importer(file, "results", tmp_path).load().results == runpy.run_path(file)["results"]


def test_yaml_without_a_loader_calls_no_code(tmp_path):
    text = f"!!python/object/apply:os.mkdir [{tmp_path / 'made'}]"
    old = old_libraries.library("yaml")
    with pytest.raises(old.YAMLError, match="python/object/apply"):
        old.load(text)
    assert not (tmp_path / "made").exists()


@pytest.mark.slow
def test_libraries_are_changed_when_they_are_first_imported_and_not_before():
    program = """
        import sys
        from graphkit.tf1_shim import old_libraries
        old_libraries.add_removed_names()
        with old_libraries.restored():
            print(sorted({"numpy", "h5py", "PIL"} & set(sys.modules)))
            h5py = old_libraries.library("h5py")
            print(hasattr(h5py.Dataset, "value"))
        import collections, numpy
        from PIL import Image
        print(hasattr(h5py.Dataset, "value"), numpy.float, numpy.bool, int(Image.ANTIALIAS))
        print(collections.Sized.__module__)
        from matplotlib.cm import get_cmap
        print(get_cmap("gray", 4).N)
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    assert subprocess.check_output(command, text=True).splitlines() == [
        "[]",
        "True",
        "False <class 'float'> <class 'numpy.bool'> 1",
        "collections.abc",
        "4",
    ]


def test_a_library_that_is_not_installed_gives_the_usual_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(ModuleNotFoundError) as caught:
        old_libraries.library("sklearn")
    assert caught.value.name == "sklearn"
    assert old_libraries.library("json") is None


def test_a_star_import_of_numpy_leaves_built_in_names_alone():
    with old_libraries.old_results():
        exported = set(old_libraries.library("numpy").__all__)
    assert {"mat", "Inf", "array", "random", "sum"} <= exported
    assert not exported & {"max", "min", "abs", "round", "bool", "float", "pow"}


def test_assignments_reach_the_real_module(monkeypatch):
    old = old_libraries.library("PIL").Image
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 3)  # to be put back afterwards
    old.MAX_IMAGE_PIXELS = 7
    assert old.MAX_IMAGE_PIXELS == Image.MAX_IMAGE_PIXELS == 7


def test_a_program_can_wrap_a_function_that_we_wrap(monkeypatch, tmp_path):
    old = old_libraries.library("numpy")
    np.save(tmp_path / "a.npy", [3])
    load = old.load
    monkeypatch.setattr(np, "load", np.load)  # to be put back afterwards
    old.load = lambda *arguments: load(*arguments, allow_pickle=True) + 1
    assert old.load(tmp_path / "a.npy") == [4]


def test_a_star_import_of_scipy_gives_numpy_s_names():
    old = old_libraries.library("scipy")
    assert "zeros" in old.__all__
    assert [n for n in old.__all__ if n not in scipy.__all__ and not hasattr(old, n)] == []


def test_today_s_way_to_read_text_from_hdf5_still_works(tmp_path):
    with (
        old_libraries.old_results(),
        old_libraries.library("h5py").File(tmp_path / "a.h5", "w") as file,
    ):
        file["words"] = ["café"]
        assert file["words"].asstr()[0] == "café"


def test_modules_and_their_functions_can_be_pickled():
    old = old_libraries.library("numpy")
    module, stack, array = pickle.loads(pickle.dumps([old, old.vstack, old.array]))
    assert module.float is float
    assert stack(iter([[1], [2]])).tolist() == [[1], [2]]
    assert array([[1], []]).dtype == object


def test_rewriting_keeps_docstrings_future_imports_and_line_numbers():
    source = '"""Doc."""\nfrom __future__ import division\nout[0] = (\n    values)\n'
    assert run(source, out=np.zeros(1), values=np.ones(1))["__doc__"] == "Doc."
    with pytest.raises(ValueError, match="sequence") as caught:
        run(source, out=np.zeros(1), values=np.ones(2))
    assert traceback.extract_tb(caught.tb)[-1].lineno == 3


@pytest.mark.parametrize("form", ["_b({!r})", "{!r}"])
def test_a_file_from_an_old_protoc_gives_its_messages(form):
    package = f"old{len(form)}"
    field = {"name": "size", "number": 1, "type": "TYPE_INT32", "label": "LABEL_OPTIONAL"}
    schema = FileDescriptorProto(
        name=f"{package}.proto",
        package=package,
        message_type=[{"name": "Layer" + "x" * 130, "field": [field]}],
        enum_type=[{"name": "Phase", "value": [{"name": "TEST", "number": 1}]}],
    )
    literal = form.format(schema.SerializeToString().decode("latin-1"))
    source = f"""
        from google.protobuf import descriptor as _descriptor
        DESCRIPTOR = _descriptor.FileDescriptor(
            name="a.proto", serialized_pb={literal})
        _LAYER = _descriptor.Descriptor(name="Layer", full_name="Layer")
    """
    names = run(source, __name__="a_pb2")
    assert names["Layer" + "x" * 130](size=150).SerializeToString() == b"\x08\x96\x01"
    assert names["TEST"] == 1


def test_three_results_are_taken_from_find_contours():
    import cv2

    mask = np.pad(np.ones((2, 2), np.uint8), 1)
    source = "image, contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)"
    names = run(source, cv2=cv2, mask=mask)
    assert names["image"] is mask
    assert sorted(names["contours"][0].reshape(4, 2).tolist()) == [[1, 1], [1, 2], [2, 1], [2, 2]]


def test_matplotlib_s_old_names():
    from matplotlib import cm
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    source = """
        canvas.draw()
        pixels, grey = canvas.tostring_rgb(), cm.get_cmap("gray", 3)(1)
        heights = canvas.figure.gca().hist([0, 0, 0, 4], 2, normed=1)[0]
    """
    names = run(source, cm=cm, canvas=FigureCanvasAgg(Figure((2, 1), dpi=1, facecolor="red")))
    assert names["pixels"] == bytes([255, 0, 0] * 2)
    assert names["grey"] == (0.5, 0.5, 0.5, 1)
    assert names["heights"].tolist() == [3 / 8, 1 / 8]


class Spy:
    """An object that writes down everything that is done to it, in order."""

    def __init__(self, log, name):
        vars(self).update(log=log, name=name)

    def _note(self, *what):
        self.log.append(repr((self, *what)))
        return Spy(self.log, len(self.log))

    def __repr__(self):
        return str(self.name)

    def __call__(self, *arguments, **options):
        return self._note(arguments, options)

    __getattr__ = __getitem__ = __setitem__ = __iadd__ = _note


EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "b"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                *("{}.values", "{}.values()", "{}.tostring()", "{}.resize({})", "{}.drop({}, 1)"),
                *("{}[{}]", "{}['key']", "{}.loc", "{}.mean()", "{}.fillna({}, inplace=True)"),
                *("{}.str.replace({}, '')", "{}[{}:]", "math.exp({})"),
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=4,
)


@given(EXPRESSIONS, EXPRESSIONS, EXPRESSIONS, st.sampled_from(["=", "+="]))
def test_rewritten_code_does_the_same_to_other_objects(owner, key, value, operator):
    source = f"import pandas\n{owner}[{key}] {operator} {value}"
    before, after = [], []
    exec(source, {name: Spy(before, name) for name in ("a", "b", "math")})
    run(source, **{name: Spy(after, name) for name in ("a", "b", "math")})
    assert after == before


@given(st.lists(st.sampled_from(["a", r"\(?i\)", "[(?i)]", "[]a]", "(?:b)", "(?i:c)"]), min_size=1))
def test_a_late_regex_flag_applies_to_the_whole_pattern(parts):
    pattern = "".join(parts)
    compiled = run(f"found = re.compile({pattern + '(?s)'!r})", re=re)["found"]
    assert compiled.pattern == "(?s)" + pattern


def test_an_example_finds_members_that_libraries_have_lost(tmp_path):
    (file := tmp_path / "data.py").write_text("""
import graphkit, h5py
class Data(graphkit.Dataset):
    def __len__(self): return 1
    def example(self, index, rng):
        draw = rng.random()
        with h5py.File(__file__ + ".h5", "w") as file:
            return {"x": file.create_dataset("x", data=draw).value}
""")
    trust(f"{file}:Data", remember=False)
    table = open_own(file, "Data", None, 0).train
    assert table.example(0, np.random.default_rng(3), {})["x"] == np.random.default_rng(3).random()
    del table
    gc.collect()
    assert not hasattr(h5py.Dataset, "value")


ARITHMETIC = st.recursive(
    st.sampled_from(["(a + 100)", "(type * a)", "7", "-(a - 300)", "([a][0] * 2)"]),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("+-*&"), inner),
    max_leaves=5,
)


@given(ARITHMETIC, st.sampled_from([int, np.uint8]))
def test_arithmetic_on_python_and_numpy_scalars_does_not_wrap(expression, kind):
    """NumPy 1 widened a uint8 beside a Python integer, so the results are Python's own."""
    source = f"import numpy\nresult = 1\nresult += a\nresult *= {expression}"
    expected, got = {"a": 200, "type": 3}, {"a": kind(200), "type": 3}
    exec(source, expected)
    exec(compile(with_old_promotion(ast.parse(source)), "program.py", "exec"), got)
    assert got["result"] == expected["result"]
