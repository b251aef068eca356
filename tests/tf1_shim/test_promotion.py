"""Arithmetic has the dtypes of NumPy 1 in a whole program, and today's in a stage."""

import builtins

import numpy as np
import pytest
import six

from graphkit.tf1_shim import old_libraries
from graphkit.tf1_shim.old_python import builtins_for
from graphkit.tf1_shim.source import compile_source

START = """
import numpy as np
image, weights = np.array([200, 100], np.uint8), np.array([1, 2], np.float32)
"""


def result(statements, python2=False):
    names = {"__builtins__": vars(builtins) | builtins_for(python2), "six": six}
    exec(compile_source((START + statements).encode(), "program.py", python2), names)
    return str(np.asarray(names["x"]).dtype), np.asarray(names["x"]).tolist()


@pytest.mark.parametrize(
    ("statements", "on_numpy_1_18"),
    [
        ("x = image[0] + 100", ("int64", 300)),
        ("x = image[0] << 8", ("int64", 51200)),
        ("x = 0\nfor i in range(2): x += image[i]", ("int64", 300)),
        ("sums = {0: 0}\nfor v in image: sums[0] += v\nx = sums[0]", ("int64", 300)),
        ("step = -1; x = image + step", ("int16", [199, 99])),
        ("x = image - np.int64(101)", ("uint8", [99, 255])),
        ("x = image + image", ("uint8", [144, 200])),
        ("x = image; image += np.int64(1)", ("uint8", [201, 101])),
        ("x = weights / np.sqrt(4)", ("float32", [0.5, 1])),
        ("x = weights[1] / 4", ("float64", 0.5)),
        ("x = weights**2 * image[1]", ("float32", [100, 400])),
        ("rows = [[1]]; x = rows.pop(); x += x * len(image)", ("int64", [1, 1, 1])),
    ],
)
def test_a_whole_program_gets_the_dtypes_of_numpy_1(statements, on_numpy_1_18):
    with old_libraries.old_results():
        assert result(statements) == on_numpy_1_18


def test_a_stage_keeps_the_dtypes_of_today():
    assert result("x = weights / np.sqrt(4)") == ("float64", [0.5, 1])
    assert result("x = np.int32(2) * 256") == ("int32", 512)


def test_code_that_is_saved_or_compiled_needs_nothing_of_its_module():
    source = """
def Lambda(function): return function.__code__.co_names
def jit(function): return function.__code__.co_names
def double(v): return v * 2
@jit
def compiled(v): return float(v) + 1
x = [*Lambda(double), *Lambda(lambda v: v + 1), *compiled]
"""
    with old_libraries.old_results():
        assert result(source)[1] == ["float"]


def test_python_2_floors_in_numpy_and_gives_six_its_bytes():
    assert result("x = np.divide([7, 1], 2)", python2=True) == ("int64", [3, 0])
    assert result("x = np.divide(weights, 2)", python2=True) == ("float32", [0.5, 1])
    assert result("x = [six.indexbytes('a', 0), sum(six.iterbytes('b'))]", True)[1] == [97, 98]
