"""The example GAN learns its data."""

import runpy

import numpy as np
import pytest

from support.cli import graphkit, graphkit_json, train
from support.imported import EXAMPLE, GAN, GAN_FLAGS, predicted

FOLDER = EXAMPLE.with_name("gan")


@pytest.mark.slow
def test_it_draws_discs_everywhere_shows_them_and_exports(tmp_path):
    scores, run = runpy.run_path(FOLDER / "score.py"), tmp_path / "run"
    data = runpy.run_path(FOLDER / "discs.py")["Discs"]()
    real = np.stack([data.example(index, None)["image"] for index in range(4000, 5000)])
    assert "best so far" not in train(GAN, run, *GAN_FLAGS).output
    samples = predicted(run, GAN_FLAGS[1], tmp_path)["samples"]

    mean_picture = scores["disc_error"](real.mean(0, keepdims=True))
    assert scores["disc_error"](real) < 0.02 and scores["disc_error"](samples) < 0.4 * mean_picture
    assert scores["spread"](samples) == pytest.approx(scores["spread"](real), rel=0.25)
    assert 'alt="samples"' in (run / "report.html").read_text()
    exported = graphkit_json("export-ckpt", run, "--output", tmp_path / "gan.onnx")
    assert "noise_seed" in [endpoint["name"] for endpoint in exported["inputs"]]
    assert (
        "best"
        in graphkit("export-ckpt", run, "--best", "--output", tmp_path / "a.h5", status=2).stderr
    )
