"""A pytest plug-in. With GRAPHKIT_STRICT_SKIPS set, as in CI, a skip not listed here fails."""

import os

import pytest

#: How a skip's message starts, and why CI cannot prevent it.
ALLOWED = {
    "mounting a small file system needs root": "a container may not mount, even as root",
    "cannot make a network namespace": "nor unshare, and no port may open outside one",
    "the hub is out of reach": "a server that the project does not run may be down",
}


def _fail_if_unlisted(report):
    if not (report.skipped and os.environ.get("GRAPHKIT_STRICT_SKIPS")):
        return report
    is_expected_failure = vars(report).pop("wasxfail", None) is not None
    reason = "xfail" if is_expected_failure else report.longrepr[2].removeprefix("Skipped: ")
    if not reason.startswith(tuple(ALLOWED)):
        report.outcome = "failed"
        report.longrepr = (
            f"Skipped for a reason that tests/support/skips.py does not list: {reason}"
        )
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_unlisted((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_unlisted((yield))
