"""Uses of old libraries, in Python 3.7's syntax.

Running this file records what each `case_NAME` returns. That needs Python 3.7 with NumPy 1.16.2,
SciPy 1.2.3, Pillow 6.2.2, pandas 0.25.3, h5py 2.10.0, PyYAML 3.13 and scikit-image 0.15.0.
"""
# ruff: noqa
# fmt: off

import array
import base64
import collections
import fractions
import inspect
import io
import json
import math
import os
import random
import re
import tempfile
import xml.etree.ElementTree as ET

import h5py
import numpy as np
import pandas as pd
import scipy.misc
import yaml
from PIL import Image, ImageDraw, ImageFont


def described(value):
    """`value` in JSON's types, with the dtypes of arrays and the labels of tables."""
    if isinstance(value, pd.DataFrame):
        return [described(list(value.index)), [[name, described(np.array(value[name]))] for name in value]]
    if isinstance(value, pd.Series):
        return [described(list(value.index)), described(np.array(value))]
    if isinstance(value, (np.ndarray, Image.Image)):
        return [str(np.asarray(value).dtype), described(np.asarray(value).tolist())]
    if isinstance(value, np.generic):
        return described(value.item())
    if isinstance(value, (list, tuple)):
        return [described(each) for each in value]
    if isinstance(value, float):
        return float("%.6g" % value) if math.isfinite(value) else str(value)
    return repr(value) if isinstance(value, bytes) else value


def noise(*shape):
    return np.random.RandomState(0).randn(*shape)


def table():
    return pd.DataFrame({"n": [3, 1, 2], "x": [0.5, np.nan, 2.0], "s": ["a.b", "c d e", "a.b"]})


def case_numpy_names():
    from numpy.lib.function_base import average
    return [
        np.zeros(1, np.float), np.ones(1, np.int), np.bool(2) is True, np.cast["float32"]([1]),
        np.asfarray([1]), np.asscalar(np.ones(1)), np.in1d([[1, 2]], [2]), np.trapz([1, 3, 4]),
        np.math.factorial(4), np.lib.pad([1], 1, "constant"), np.product([2, 3]), np.alen(3),
        np.mat("1 2") * np.mat("3; 4"), np.msort([[2], [1]]), -np.Inf, average([1, 2]),
        str([np.float64(1.5), np.int32(2)]),
    ]


def case_numpy_arguments():
    data = np.fromstring(b"\x01\x02", np.uint8)
    data[0] = 7
    return [
        data, np.fromstring("1 2", sep=" "), np.array([1], copy=False), np.linspace(0, 1, 3.7),
        np.array([-1, 256], dtype=np.uint8), np.vstack(np.ones(1) * i for i in range(2)),
        np.hstack({1: [1], 2: [2]}.values()), np.reshape([1, 2], newshape=(2, 1)),
        np.sum(i for i in range(4)), np.percentile([1, 2], 40, interpolation="lower"),
        np.unique([[2, 1], [2, 2]], return_inverse=True),
        np.linalg.solve([np.eye(2), 2 * np.eye(2)], [[1, 2], [3, 4]]),
    ]


def case_ragged_arrays():
    rows = [[1], [2, 3], np.arange(3)]
    file = io.BytesIO()
    np.save(file, rows)
    file.seek(0)
    np.random.seed(3)
    return [np.array(rows), np.asarray([(1, [2])]), np.shape(rows), np.load(file), np.random.permutation(rows)]


def case_array_methods():
    grid = np.arange(6, dtype=np.int16).reshape(2, 3)
    grid.itemset(4, 9)
    grid.itemset((0, 1), 8)
    grid.itemset(0, 2, 7)
    window = [slice(None)] * 2
    window[1] = slice(1, 2)
    return [
        grid.tostring(), grid.ptp(axis=1), grid.newbyteorder(), grid[window], grid[[0, slice(2)]],
        np.int8(3).tostring(), np.dtype("<i2").newbyteorder().str, np.ptp(grid),
    ]


def case_a_nested_list_indexes_one_axis_each():
    grid, rows, columns = np.arange(9).reshape(3, 3), np.array([0, 2]), [1, 0]
    marks, first, last = np.zeros((3, 3), int), 0, 2
    marks[[rows, columns]] = 5
    marks[list(zip(*[(1, 1), (0, 1)]))] += 1
    names = ["n", "x"]
    return [
        grid[[rows, columns]], grid[[rows]], grid[[first, last]], grid[rows.tolist()], marks,
        grid[[[0, 1] for _ in range(32)]].shape, table()[[name for name in names]],
    ]


def case_meshgrid_gave_a_list():
    grids = [np.meshgrid(np.array(i), np.arange(i + 1)) for i in range(2)]
    return [
        np.block(grids), grids[1] + [np.ones(1)], [0] + np.gradient(np.eye(2)),
        np.arange(4).reshape(2, 2)[grids[1]], np.gradient([1, 2, 4]),
    ]


def case_an_array_of_one_as_a_number():
    one, out = np.array([2.5]), np.zeros((2, 2))
    out[0, 1] = one * 2
    out[1][0] += one
    out[1, 1] = np.negative(one)
    return [out, float(one), int(one), math.floor(one), "%.2f%% %s" % (one, one), "%d" % one, sorted(locals())]


def case_small_integers_grow_for_a_large_literal():
    red, short = np.array([200, 3], np.uint8), np.array([100], np.int8)
    return [red * 256 + red, 256 ** 2 * red, red * -1, red[0] * 300, short + 300, red * 2, [1] * -1]


def case_image_scaling():
    grey, colour = noise(2, 5), noise(2, 2, 3).astype(np.float32)
    misc = scipy.misc
    return [
        misc.bytescale(grey), misc.bytescale(colour, -1, 1, 200, 10), misc.bytescale(np.ones(2)),
        misc.bytescale(np.arange(-2, 3)), misc.toimage(noise(3, 1, 2)), misc.toimage(grey, mode="I"),
        misc.toimage(colour, cmin=0.0, cmax=1.0), misc.toimage(noise(1, 2, 4), mode="RGBA"),
        misc.fromimage(misc.toimage(grey[:1], mode="P")), misc.imrotate(noise(4, 4), 30),
        misc.imfilter(noise(4, 4), "sharpen"),
    ]


def case_image_resizing():
    resize, picture = scipy.misc.imresize, noise(5, 6)
    sized = [resize(picture, size) for size in (50, 0.7, [2, 3, 3])]
    filtered = [resize(picture, (3, 4), name) for name in ("nearest", "bicubic", "lanczos")]
    return [sized, filtered, resize(picture, (2, 2), mode="F"), resize(noise(3, 5, 3), (1, 2))]


def case_image_files():
    from scipy.ndimage import imread
    file, deep = io.BytesIO(), io.BytesIO()
    scipy.misc.imsave(file, noise(3, 1, 3), "png")
    Image.fromarray(np.array([[1, 30000]], np.int32)).convert("I;16").save(deep, "png")
    return [scipy.misc.imread(file), scipy.misc.imread(file, True), imread(file, mode="RGBA"), imread(deep)]


def case_scipy_names():
    import scipy.sparse
    from scipy import integrate, signal, stats
    from scipy.ndimage.filters import uniform_filter
    from scipy.sparse.linalg.eigen.arpack import eigsh
    y, x = [1.0, 4.0, 2.0, 8.0], [0.0, 1.0, 3.0, 4.0]
    return [
        scipy.misc.comb(5, 2), scipy.misc.logsumexp(y), signal.hanning(4), signal.gaussian(3, 1),
        scipy.zeros(1), abs(scipy.sqrt(-4)), uniform_filter(np.array(y)), scipy.sparse.eye(2).A,
        eigsh(np.diag(y), 1)[0], integrate.simps(y), integrate.simps(y, x, even="last"),
        integrate.cumtrapz(y), stats.mode([1, 2, 2])[0], stats.itemfreq([1, 2, 2]),
    ]


def case_pillow():
    labels = Image.fromarray(np.array([[0, 200, 9], [7, 0, 90]], np.uint8))
    draw, font = ImageDraw.Draw(labels), ImageFont.load_default()
    return [
        labels.resize((4, 3)), labels.resize((2, 1), Image.ANTIALIAS), labels.resize(size=(2, 1)),
        Image.fromarray(np.array([[-1, 2]], np.int8), "L"), font.getsize("label"),
        draw.textsize("two\nlines", font),
    ]


def case_pandas_methods():
    frame = table()
    frame.set_value(0, "n", 9)
    return [
        frame.as_matrix(["n", "x"]), frame.get_value(0, "n"), [name for name, _ in frame.iteritems()],
        frame.drop("s", 1), frame.fillna(method="pad").x, frame.isnull().any(1), frame.mean(),
        frame[["n"]].applymap(str), frame.s.str.replace("[ac]", "_"), frame.s.str.replace(".", ""),
        frame.s.str.split(" ", 1), [key for key, _ in frame.groupby(["s"])], frame.groupby("n").sum(),
        frame.s.replace({"a.b": 0, "c d e": 1}), pd.get_dummies(frame.s), frame.s.dtype == object,
        pd.concat([frame.n, frame.x], 1), pd.value_counts(frame.s), frame.iloc[1][0],
        frame.groupby("s").n.agg([np.std, np.sum]), frame.groupby("s").agg({"n": np.var}),
    ]


def case_pandas_append():
    frame, empty = table()[:1], pd.DataFrame(columns=["step", "loss"])
    return [
        frame.append(frame), frame.append(pd.DataFrame({"a": [1]})), frame.n.append(frame.n),
        frame.append({"z": 1.5, "n": 4, "s": "t"}, ignore_index=True), frame.append([{"n": 4}])["n"],
        empty.append({"step": 1, "loss": 0.5}, ignore_index=True), pd.DataFrame().append(frame),
        empty.append(pd.DataFrame({"step": [1], "loss": [0.5]})),
    ]


def case_pandas_ix():
    frame, named = table()[::-1], table().set_index(pd.Index(list("pqr")))
    named.ix[0, "n"] = 7
    named.ix["q":, 1] = 4.0
    return [frame.ix[0], frame.ix[:1, :1], frame.ix[0, -1], named.ix[:2, ["n"]], named.ix[[2], 0], named]


def case_pandas_writes_reach_the_frame():
    frame = table()
    frame["x"].fillna(1.0, inplace=True)
    frame.s.replace("a.b", "z", inplace=True)
    frame["n"][frame.n > 2] = 0
    frame.n[1] += 10
    frame["x"].iloc[0] = 8.0
    frame["x"].loc[frame.n == 2] = "many"
    frame["n"].sort_index(inplace=True)
    numbers = pd.read_csv(io.StringIO("a,b\n1,2\n3,4"))
    features = numbers.drop("b", axis=1).values
    features *= 100
    numbers.values[0] = 0
    return [frame, numbers, features]


def case_pandas_reading():
    return [
        pd.read_csv(io.StringIO("1  2\n3 4 5\n6 7"), delim_whitespace=True, header=None, error_bad_lines=False, warn_bad_lines=False),
        pd.read_csv(io.StringIO("a;b\n1;2"), ";", index_col=0, squeeze=True),
        pd.read_table(io.StringIO("a\tb\n1\t2")), pd.read_csv(io.StringIO("a|b\n1|2"), delimiter="|"),
    ]


def case_h5py():
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "data.h5")
        with h5py.File(path) as file:
            file["group/numbers"], file["text"], file["raw"] = [1, 2], "café", b"raw"
            file.create_dataset("words", (1,), h5py.special_dtype(vlen=str))[0] = "one"
            file.attrs["version"], file["group"].attrs["name"] = b"2.2.4", "text"
        with h5py.File(path) as file:
            file["more"] = 1
            return [
                file["group/numbers"].value, file["text"].value, file["raw"][()], file["words"][:],
                list(file["words"]), np.array(file["words"]), file.attrs["version"], file.attrs.get("absent"),
                list(file["group"].attrs.items()), sorted(file), isinstance(file["group"], h5py.Group),
            ]


def case_yaml():
    return [yaml.load("a: !!python/tuple [1, 2]")["a"], list(yaml.load_all("1\n---\n2"))]


def case_scikit_image():
    from skimage.measure import compare_psnr, compare_ssim
    first, second = noise(2, 8, 8, 3).clip(-1, 1)
    return [compare_psnr(first, second), compare_ssim(first, second, multichannel=True)]


def case_standard_library():
    random.seed(1)
    order = [1, 2, 3, 4]
    random.shuffle(order, lambda: 0.3)
    root, packed = ET.fromstring("<a><b><c/></b></a>"), array.array("B")
    packed.fromstring(b"ab")
    with open(__file__, "rU") as file:
        start = file.read(7)
    return [
        isinstance([], collections.Iterable), fractions.gcd(4, -6), base64.encodestring(b"a"), order,
        inspect.getargspec(lambda a, b=1, **c: 0), random.sample({1, 2, 3}, 2), packed.tostring(), start,
        [each.tag for each in root.getchildren() + list(root.getiterator("c"))],
        re.findall(r"a[(?s)]\(?s\)(?i)", "A?s)"),
    ]


if __name__ == "__main__":
    cases = {name[5:]: case for name, case in list(globals().items()) if name.startswith("case_")}
    lines = ['"%s": %s' % (name, json.dumps(described(case()), separators=(",", ":"))) for name, case in cases.items()]
    with open(os.path.splitext(__file__)[0] + ".json", "w") as output:
        output.write("{\n" + ",\n".join(lines) + "\n}\n")
