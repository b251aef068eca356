"""Every stage takes steps at the size that a user gets first, on this processor."""

import math
import re

import pytest

from graphkit.stage.names import BUILT_IN
from support.cli import logged, sets
from support.heap import run_with_heap_checks

NARROW = sets(model__motion__encoder_width=4, model__stereo__encoder_width=4)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("stage", "options"),
    [*((stage, []) for stage in BUILT_IN), ("stage2", NARROW)],
    ids=[*BUILT_IN, "stage2 with fewer channels than any vector holds"],
)
def test_two_steps_leave_the_heap_whole(tmp_path, monkeypatch, stage, options):
    monkeypatch.setenv("ONEDNN_VERBOSE", "1")
    arguments = ["--steps", 2, "--init-from", "none", *sets(validation__examples=2), *options]
    command = ["-m", "graphkit", "train", "--stage", stage, *arguments]
    done = run_with_heap_checks(*command, cwd=tmp_path)
    assert "Warning" not in done.stderr
    # An overrun may miss what glibc checks, so oneDNN's own log must show that none was risked.
    shapes = re.findall(r"backward_weights.*kh(\d+)sh(\d+).*kw(\d+)sw(\d+)", done.stdout)
    strides = {(down, across) for kh, down, kw, across in shapes if kh == kw == "1"}
    # With AVX-512, the log shows none of these filter gradients for rpn.
    assert shapes or (stage == "rpn" and "exec,cpu" in done.stdout)
    assert strides <= {("1", "1")}
    (line,) = logged(tmp_path / "runs" / stage)
    assert line["step"] == 2 and math.isfinite(line["loss"]) and line["gradient_norm"] > 0
