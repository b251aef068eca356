"""In CI, a test that does not run is a failure unless its reason is listed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = """
import pytest
def test_listed(): pytest.skip("cannot make a network namespace")
def test_unlisted(): pytest.skip("needs chromium on the PATH")
@pytest.mark.skipif(True, reason="marked")
def test_marked(): pass
@pytest.mark.xfail
def test_expected_to_fail(): assert False
"""


@pytest.mark.parametrize(
    ("strict", "status", "summary"),
    [("", 0, "4 skipped, 1 xfailed"), ("1", 1, "2 failed, 1 skipped, 2 errors")],
)
def test_only_listed_skips_pass_in_strict_mode(tmp_path, strict, status, summary):
    (tmp_path / "test_a.py").write_text(TESTS)
    (tmp_path / "test_b.py").write_text("import pytest\npytest.importorskip('no_such_package')")
    command = [sys.executable, "-m", "pytest", "-p", "support.skips", "-p", "no:cacheprovider"]
    settings = {"GRAPHKIT_STRICT_SKIPS": strict, "PYTHONPATH": str(Path(__file__).parent)}
    done = subprocess.run(
        [*command, "--continue-on-collection-errors"],
        cwd=tmp_path,
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    assert done.returncode == status and summary in done.stdout.splitlines()[-1]
