"""Reporting an exception that ends a program: Python's traceback, then a remedy if one is known."""

import sys
import threading
import traceback
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from graphkit.program.messages import say
from graphkit.program.sources import Sources
from graphkit.tf1_shim.remedies import remedy


def explain_failures(sources: Sources) -> None:
    """Add the remedy to an exception that ends the program, a thread or a child process."""
    report_in_thread, bootstrap = threading.excepthook, vars(BaseProcess)["_bootstrap"]

    def in_thread(failure: threading.ExceptHookArgs) -> None:
        report_in_thread(failure)
        if advice := _advice(failure.exc_value, sources):
            say(advice)

    def in_child(process: BaseProcess, *arguments: Any, **named: Any) -> Any:
        """`multiprocessing` prints a child's exception by itself, without asking any hook."""
        run, advice = process.run, ""

        def watched() -> None:
            nonlocal advice
            del vars(process)["run"]  # the program may pickle this object
            try:
                run()
            except Exception as error:
                advice = _advice(error, sources)
                raise

        vars(process)["run"] = watched
        status = bootstrap(process, *arguments, **named)
        if advice:
            say(advice)
        return status

    sys.excepthook = lambda kind, error, trace: _report_uncaught(error, sources)
    threading.excepthook = in_thread
    setattr(BaseProcess, "_bootstrap", in_child)  # noqa: B010


def _report_uncaught(error: BaseException, sources: Sources) -> None:
    """Print the traceback of `error` without the frames that started the program or imported."""
    report = traceback.TracebackException.from_exception(error)
    own = [frame for frame in report.stack if _is_own(frame.filename, sources)]
    start = (
        report.stack.index(own[0]) if own else len(report.stack) * isinstance(error, SyntaxError)
    )
    report.stack[:] = [frame for frame in report.stack[start:] if not _is_hook(frame.filename)]
    report.print()
    if advice := _advice(error, sources):
        say(advice)


def _advice(error: BaseException | None, sources: Sources) -> str:
    """Return the user's file and line with the remedy, for `error` or for what led to it, or ""."""
    seen = set[int]()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if advice := remedy(error, sources.settings.python2):
            if isinstance(error, SyntaxError):
                return f"{error.filename}, line {error.lineno}: {advice}"
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if _is_own(frame.filename, sources)]
            return f"{own[-1].filename}, line {own[-1].lineno}: {advice}" if own else advice
        error = error.__cause__ or error.__context__
    return ""


def _is_own(file: str, sources: Sources) -> bool:
    return not file.startswith("<") and sources.is_own(file)


def _is_hook(file: str) -> bool:
    return file.startswith("<frozen importlib") or Path(file).parent == Path(__file__).parent
