"""Small programs give, under the shim, what they gave on TensorFlow 1.15.5."""

import functools
import json
from pathlib import Path

import pytest
import tensorflow.compat.v1 as tf

from graphkit.tf1_shim.behaviour import tensorflow_1
from graphkit.tf1_shim.importer import Importer
from graphkit.trusted import trust
from support.recorded import plain

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).with_name("cases")
RECORDED = {file.stem: json.loads(file.read_text()) for file in sorted(FOLDER.glob("*.json"))}


@functools.cache
def imported(stem):
    file = FOLDER / f"{stem}.py"
    trust(f"{file}:cases", remember=False)
    importer = Importer(file, "cases", FOLDER)
    return importer, importer.load()


def leaves(value, path=""):
    """The numbers and texts in `value`, each under its path."""
    if not value or not isinstance(value, dict | list):
        return {path: repr(value) if isinstance(value, dict | list) else value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, part in parts for k, v in leaves(part, f"{path}/{key}").items()}


@pytest.mark.parametrize(
    ("stem", "name"), [(stem, name) for stem, cases in RECORDED.items() for name in cases]
)
def test_a_case_gives_what_it_gave_on_1_15(stem, name):
    with tensorflow_1(), tf.Graph().as_default():
        importer, module = imported(stem)
        with importer.active():
            got = plain(getattr(module, f"case_{name}")())
    assert leaves(got) == {
        path: pytest.approx(value, 1e-4, 1e-5, nan_ok=True) if isinstance(value, float) else value
        for path, value in leaves(RECORDED[stem][name]).items()
    }
