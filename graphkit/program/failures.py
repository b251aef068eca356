"""Reporting an exception that ends a program: Python's traceback, then a remedy if one is known."""

import traceback
from pathlib import Path

from graphkit.program.messages import say
from graphkit.program.sources import Sources
from graphkit.tf1_shim.remedies import remedy


def report_uncaught(error: BaseException, sources: Sources) -> None:
    """Print the traceback of `error` without the frames that started the program or imported."""
    report = traceback.TracebackException.from_exception(error)
    own = [frame for frame in report.stack if _is_own(frame.filename, sources)]
    start = (
        report.stack.index(own[0]) if own else len(report.stack) * isinstance(error, SyntaxError)
    )
    report.stack[:] = [frame for frame in report.stack[start:] if not _is_hook(frame.filename)]
    report.print()
    if advice := remedy(error, sources.settings.python2):
        if isinstance(error, SyntaxError):
            say(f"{error.filename}, line {error.lineno}: {advice}")
        else:
            say(f"{own[-1].filename}, line {own[-1].lineno}: {advice}" if own else advice)


def _is_own(file: str, sources: Sources) -> bool:
    return not file.startswith("<") and sources.is_own(file)


def _is_hook(file: str) -> bool:
    return file.startswith("<frozen importlib") or Path(file).parent == Path(__file__).parent
