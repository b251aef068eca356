"""Opening a page in Chromium, offline."""

import os
import shutil
import subprocess

import pytest

_CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_OFFLINE = (
    "--disable-quic --disable-background-networking --disable-component-update --disable-sync"
)

needs_browser = pytest.mark.skipif(_CHROMIUM is None, reason="needs chromium on the PATH")


def after_scripts(page, fragment=""):
    """The page's HTML once it has loaded."""
    command = [_CHROMIUM, "--headless", "--disable-gpu", "--no-first-run", *_OFFLINE.split()]
    command += [
        f"--user-data-dir={page.parent / 'profile'}",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    command += ["--dump-dom", page.as_uri() + fragment]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
