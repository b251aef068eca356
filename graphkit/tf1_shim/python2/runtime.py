"""What rewritten code calls, under the built-in name `__python2__`.

`rewriting` picks places by their names alone, with the tables here. Whether a value really needs
the old meaning is decided when the code runs, so a user's own `keys` or `round` is left alone.
"""

import base64
import binascii
import codecs
import collections
import hashlib
import hmac
import io
import math
import os
import pickle
import random
import re
import socket
import struct
import sys
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphkit.tf1_shim.old_libraries import library
from graphkit.tf1_shim.python2 import (
    classes,
    execution,
    files,
    functions,
    operators,
    patterns,
    pickles,
    strings,
)
from graphkit.tf1_shim.python2.strings import as_bytes, native

# Rewritten code names these.
adapt_class, keep_compiled = classes.adapt_class, classes.keep_compiled
execute, import_all = execution.execute, execution.import_all
Print, opened, binary_stream = files.Print, files.opened, files.binary_stream
exception, listed = functions.exception, functions.listed
divide, divide_in_place, Dividing = operators.divide, operators.divide_in_place, operators.Dividing
equal, not_equal, is_in = operators.equal, operators.not_equal, operators.is_in
less, less_equal = operators.less, operators.less_equal
greater, greater_equal = operators.greater, operators.greater_equal
add, percent = strings.add, strings.percent
characters, element, is_unicode = strings.characters, strings.element, strings.is_unicode
backticks = repr


def _map(function: Any, *sequences: Any) -> list[Any]:
    return functions.map_(old(function), *sequences)


#: The old built-in functions, by today's.
BUILT_IN: dict[Any, Any] = {
    map: _map,
    filter: functions.filter_,
    zip: lambda *sequences: list(zip(*sequences, strict=False)),
    range: lambda *limits: list(range(*limits)),
    round: functions.round_,
    sorted: functions.sorted_,
    min: functions.extreme(min),
    max: functions.extreme(max),
    isinstance: functions.isinstance_,
    iter: functions.iter_,
    open: files.open_file,
    print: files.print_function,
    input: execution.evaluate_input,
    eval: execution.evaluate,
    chr: strings.chr_,
    ord: strings.ord_,
}
_random = functions.OldRandom()
_DIGESTS = ("md5", "sha1", "sha224", "sha256", "sha384", "sha512")
_CODINGS = ("b64encode", "b64decode", "urlsafe_b64encode", "urlsafe_b64decode")
_DRAWS = ("shuffle", "choice", "randint", "randrange", "sample")
#: The old functions of the standard library, by their names and today's functions.
STANDARD: dict[tuple[str, Any], Any] = {
    ("floor", math.floor): functions.whole_float(math.floor),
    ("ceil", math.ceil): functions.whole_float(math.ceil),
    ("divide", np.divide): operators.numpy_divide,
    ("load", pickle.load): pickles.load,
    ("loads", pickle.loads): pickles.loads,
    ("compile", re.compile): patterns.compile_,
    ("split", re.split): patterns.split,
    ("sub", re.sub): patterns.sub,
    **{
        (n, getattr(re, n)): patterns.searching(n)
        for n in ("match", "search", "findall", "finditer")
    },
    ("fdopen", os.fdopen): files.open_file,
    ("write", os.write): functions.taking_bytes(os.write),
    ("getreader", codecs.getreader): files.stream_codec(codecs.getreader),
    ("getwriter", codecs.getwriter): files.stream_codec(codecs.getwriter),
    ("pack", struct.pack): functions.taking_bytes(struct.pack),
    ("unpack", struct.unpack): functions.taking_bytes(struct.unpack, gives_text=True),
    ("compress", zlib.compress): functions.taking_bytes(zlib.compress),
    ("decompress", zlib.decompress): functions.taking_bytes(zlib.decompress, gives_text=True),
    ("crc32", zlib.crc32): functions.signed_checksum(zlib.crc32, 0),
    ("crc32", binascii.crc32): functions.signed_checksum(binascii.crc32, 0),
    ("adler32", zlib.adler32): functions.signed_checksum(zlib.adler32, 1),
    ("hexlify", binascii.hexlify): functions.taking_bytes(binascii.hexlify, gives_text=True),
    ("new", hmac.new): functions.taking_bytes(hmac.new),
    ("new", hashlib.new): lambda name, data=b"": hashlib.new(name, as_bytes(data)),
    **{(n, getattr(hashlib, n)): functions.taking_bytes(getattr(hashlib, n)) for n in _DIGESTS},
    **{(n, getattr(base64, n)): functions.taking_bytes(getattr(base64, n), True) for n in _CODINGS},
    **{(n, getattr(random, n)): getattr(_random, n) for n in _DRAWS},
    **{(n, getattr(library("random"), n)): getattr(_random, n) for n in _DRAWS},
}
#: Types that are replaced only where they are called, since they must stay types elsewhere.
CALLED_TYPES = frozenset(["str", "bytes", "unicode", "bytearray", "text_type"])
# By identity, because a user's value of the same name may be anything, and need not be hashable.
_OLD = {
    **{id(today): then for today, then in BUILT_IN.items()},
    **{id(today): then for (_, today), then in STANDARD.items()},
    id(str): strings.to_str,
    id(bytes): strings.to_str,
    id(bytearray): lambda source=b"", *codec: bytearray(
        source if codec else as_bytes(source), *codec
    ),
}


def old(value: Any) -> Any:
    """Return Python 2's version of a function, or `value` itself if there is no other."""
    return _OLD.get(id(value), value)


def all_as_bytes(values: Any) -> Any:
    """Return the values for a `BytesList`."""
    return [as_bytes(value) for value in values]


def given_text(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap the function of a `tf.py_func`, to which TensorFlow gives text as bytes."""
    return lambda *arguments: function(*native(arguments))


#: The helper that takes the result of a call, by the name of what is called.
RESULTS = {
    **dict.fromkeys(["keys", "values", "items"], "listed"),
    **dict.fromkeys(["run", "eval", "check_output", "communicate"], "native"),
    **dict.fromkeys(["as_bytes", "ensure_binary"], "native"),
    **dict.fromkeys(["open", "Open", "GFile", "FastGFile", "GzipFile", "BZ2File"], "opened"),
    **dict.fromkeys(["extractfile", "NamedTemporaryFile"], "opened"),
}
#: The helper that takes the first argument of a call, and that argument's keyword.
FIRST_ARGUMENTS = {
    "BytesList": ("all_as_bytes", "value"),
    "TextIOWrapper": ("binary_stream", "buffer"),
    "py_func": ("given_text", "func"),
    **dict.fromkeys(["frombuffer", "fromstring", "BytesIO"], ("as_bytes", "")),
    **dict.fromkeys(["indexbytes", "iterbytes", "byte2int"], ("as_bytes", "")),
    **dict.fromkeys(["memoryview", "c_char_p"], ("as_bytes", "")),
    **dict.fromkeys(["ParseFromString", "FromString"], ("as_bytes", "")),
}

_Version = collections.namedtuple("_Version", "major minor micro releaselevel serial")
#: What code sees that asks for its version, by module and name. It then takes its branches for
#: Python 2, which are the ones that were written for the meaning that it has.
VERSIONS = {
    ("sys", "version_info"): _Version(2, 7, 18, "final", 0),
    ("sys", "version"): f"2.7.18 (translated for Python {sys.version.split()[0]})",
    ("sys", "hexversion"): 0x020712F0,
    ("six", "PY2"): True,
    ("six", "PY3"): False,
}


def _read_whole(stream: Any, *what: Any) -> Any:
    """Read from a download, a pipe or an archive. A part of a given size may be of any kind."""
    data = stream.read(*what)
    return data if what and isinstance(what[0], int) else native(data)


def _send(method: str, connection: socket.socket, data: Any, *rest: Any) -> Any:
    return getattr(connection, method)(as_bytes(data), *rest)


_STRINGS = (str, bytes)
_SEARCHES = ("split", "startswith", "endswith", "replace", "strip", "rstrip", "find")
_HASH = type(hashlib.md5(usedforsecurity=False))
#: Methods that have changed: the types that have the method, and the old one as a function.
_CHANGED: dict[str, tuple[tuple[type, ...], Callable[..., Any]]] = {
    "encode": (_STRINGS, strings.encode),
    "decode": (_STRINGS, strings.decode),
    "join": (_STRINGS, strings.join),
    "format": ((str,), strings.format_),
    "translate": ((str,), strings.translate),
    "write": ((io.TextIOWrapper, io.BufferedIOBase), files.write),
    "sub": ((re.Pattern,), patterns.sub),
    "update": ((_HASH,), lambda digest, data: digest.update(as_bytes(data))),
    **{name: ((socket.socket,), partial(_send, name)) for name in ("send", "sendall", "sendto")},
    **{name: ((bytes,), partial(strings.call_on_bytes, name)) for name in _SEARCHES},
}
#: Attributes that are gone, as functions of their owner. They raise AttributeError for others.
_REMOVED: dict[str, Callable[[Any], Any]] = {
    "next": lambda owner: owner.__next__,
    "has_key": lambda owner: owner.keys and (lambda key: is_in(key, owner)),
    "iterkeys": lambda owner: lambda *unbound: iter(owner.keys(*unbound)),
    "itervalues": lambda owner: lambda *unbound: iter(owner.values(*unbound)),
    "iteritems": lambda owner: lambda *unbound: iter(owner.items(*unbound)),
    "viewkeys": lambda owner: owner.keys,
    "viewvalues": lambda owner: owner.values,
    "viewitems": lambda owner: owner.items,
    "message": lambda error: error.args[0] if len(error.args) == 1 else "",
    "func_name": lambda function: function.__name__,
    "func_code": lambda function: function.__code__,
    "func_defaults": lambda function: function.__defaults__,
    "func_globals": lambda function: function.__globals__,
    "im_func": lambda method: getattr(method, "__func__", method),
    "im_self": lambda method: method.__self__,
}
#: The attributes that rewritten code reads through `attribute`.
ATTRIBUTES = frozenset([*_CHANGED, *_REMOVED, "get", "sort", "read", *(n for _, n in VERSIONS)])
_MISSING = object()


def attribute(owner: Any, name: str) -> Any:
    """Return `owner.name` as Python 2 had it."""
    if type(owner) is re.Pattern and name == "split":
        return partial(patterns.split, owner)
    if changed := _CHANGED.get(name):
        return partial(changed[1], owner) if isinstance(owner, changed[0]) else getattr(owner, name)
    if name == "get":
        return partial(operators.get, owner) if type(owner) is dict else owner.get
    if name == "sort":
        is_plain = isinstance(owner, list) and type(owner).sort is list.sort
        return partial(functions.sort, owner) if is_plain else owner.sort
    if name == "read":
        is_binary = isinstance(owner, io.BufferedIOBase) or type(owner).__name__ == "ZipFile"
        return partial(_read_whole, owner) if is_binary else owner.read
    if name in _REMOVED:
        found = getattr(owner, name, _MISSING)
        if found is _MISSING and (name != "message" or isinstance(owner, BaseException)):
            try:
                return _REMOVED[name](owner)
            except AttributeError:
                pass  # the error below names what the program asked for
        return getattr(owner, name) if found is _MISSING else found
    module = owner.__name__ if isinstance(owner, type(sys)) else ""
    return VERSIONS[module, name] if (module, name) in VERSIONS else getattr(owner, name)
