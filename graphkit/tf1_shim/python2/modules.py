"""Modules of Python 2's standard library that have been renamed, or have lost members."""

import importlib
import io
import itertools
import operator
import string
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from graphkit.tf1_shim.old_libraries import library
from graphkit.tf1_shim.overlay import Overlay
from graphkit.tf1_shim.python2 import files, functions, operators, strings

#: The modules that now hold an old module's members. The first takes precedence.
_MOVED = {
    "BaseHTTPServer": ["http.server"],
    "SimpleHTTPServer": ["http.server"],
    "SocketServer": ["socketserver"],
    "Cookie": ["http.cookies"],
    "cookielib": ["http.cookiejar"],
    "httplib": ["http.client"],
    "HTMLParser": ["html.parser"],
    "htmlentitydefs": ["html.entities"],
    "copy_reg": ["copyreg"],
    "thread": ["_thread"],
    "Tkinter": ["tkinter"],
    "tkFileDialog": ["tkinter.filedialog"],
    "tkMessageBox": ["tkinter.messagebox"],
    "xmlrpclib": ["xmlrpc.client"],
    "urlparse": ["urllib.parse"],
    "urllib2": ["urllib.request", "urllib.error", "urllib.parse"],
    "urllib": ["urllib", "urllib.request", "urllib.parse", "urllib.error"],
    "UserDict": ["collections"],
    "UserList": ["collections"],
    "exceptions": ["builtins"],
}


class _Extended(Overlay):
    """A module with more members. Assignments, as to `sys.stdout`, go to the real module."""

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self).pop(name, None)
        setattr(importlib.import_module(self.__name__), name, value)


def _sys() -> dict[str, Any]:
    def setdefaultencoding(name: str) -> None:
        if name.lower().replace("-", "").replace("_", "") not in ("utf8", "ascii"):
            raise NotImplementedError(
                f"sys.setdefaultencoding({name!r}): only UTF-8 can be the default. Give the "
                "encoding to each call of decode and encode instead."
            )

    return {
        "maxint": sys.maxsize,
        "setdefaultencoding": setdefaultencoding,
        "exc_clear": lambda: None,  # an exception is now cleared when its handler ends
    }


def _string() -> dict[str, Any]:
    methods = ["lower", "upper", "strip", "lstrip", "rstrip", "split", "rsplit", "replace"]
    methods += ["find", "rfind", "index", "count", "capitalize", "ljust", "rjust", "center"]
    return {
        **{name: getattr(str, name) for name in methods},
        "letters": string.ascii_letters,
        "lowercase": string.ascii_lowercase,
        "uppercase": string.ascii_uppercase,
        "maketrans": str.maketrans,
        "translate": strings.translate,
        "join": lambda words, sep=" ": strings.join(sep, words),
        "zfill": lambda value, width: str(value).zfill(width),
        "atoi": int,
        "atol": int,
        "atof": float,
    }


def _itertools() -> dict[str, Any]:
    return {
        "izip": zip,
        "imap": lambda f, *sequences: map(f, *sequences) if f else zip(*sequences, strict=False),
        "ifilter": filter,
        "ifilterfalse": itertools.filterfalse,
        "izip_longest": itertools.zip_longest,
    }


def _types() -> dict[str, Any]:
    kinds = (int, float, complex, list, tuple, dict, type, object, slice)
    return {
        **{f"{kind.__name__.capitalize()}Type": kind for kind in kinds},
        **{"StringType": str, "UnicodeType": str, "StringTypes": (str,), "LongType": int},
        **{"BooleanType": bool, "DictionaryType": dict, "ClassType": type},
        "FileType": files.File | io.IOBase,
    }


def _operator() -> dict[str, Any]:
    return {
        "div": operators.divide,
        "idiv": operators.divide_in_place,
        "isCallable": callable,
        "repeat": operator.mul,
    }


#: What modules that still exist have lost.
_LOST: dict[str, Callable[[], dict[str, Any]]] = {
    "sys": _sys,
    "string": _string,
    "itertools": _itertools,
    "types": _types,
    "operator": _operator,
}


def old_module(name: str) -> Any:
    """Return the stand-in for the top-level module `name`, or None if it needs none."""
    if name in _LOST:
        today = library(name) or importlib.import_module(name)
        return _Extended(name, today, **_LOST[name]())
    if name in _MOVED:
        return Overlay(name, *map(importlib.import_module, _MOVED[name]))
    if name in ("StringIO", "cStringIO"):
        return Overlay(name, StringIO=files.StringIO)
    if name == "commands":
        return Overlay(name, getoutput=subprocess.getoutput, getstatusoutput=_status_and_output)
    if name == "sets":
        return Overlay(name, Set=set, ImmutableSet=frozenset)
    if name == "md5":
        digest = functions.taking_bytes(importlib.import_module("hashlib").md5)
        return Overlay(name, md5=digest, new=digest)
    return None


def _status_and_output(command: str) -> tuple[int, str]:
    """Run a shell command. As from `wait`, the exit code is the status's high byte."""
    code, output = subprocess.getstatusoutput(command)
    return code << 8 if code >= 0 else -code, output
