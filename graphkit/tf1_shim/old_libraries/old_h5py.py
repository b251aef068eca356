"""h5py 2: `Dataset.value`, the default mode of a file, and which strings are bytes.

A string of variable length was read as `str` if the file says that it is UTF-8, and as `bytes` if
ASCII. Today every dataset gives bytes, and every attribute `str`. The old rule holds for whatever
is reached from a file that the user's own code opened.
"""

import os
from abc import ABCMeta
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any

import h5py
import numpy as np

from graphkit.tf1_shim.old_libraries.views import Changes, Moved
from graphkit.tf1_shim.overlay import added


def _encoding(dtype: np.dtype) -> str | None:
    """Return the encoding of strings of variable length, or None for any other dtype."""
    info = h5py.check_string_dtype(dtype)
    return info.encoding if info and info.length is None else None


class _Attributes(h5py.AttributeManager):
    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        if _encoding(self.get_id(name).dtype) != "ascii":
            return value
        encode = np.frompyfunc(lambda text: text.encode("utf-8", "surrogateescape"), 1, 1)
        return encode(value)


class _Dataset(h5py.Dataset):
    attrs = property(_Attributes)

    def __getitem__(self, index: Any, new_dtype: Any = None) -> Any:
        value = super().__getitem__(index, new_dtype)
        if self.dtype.kind != "O" or _encoding(self.dtype) != "utf-8":
            return value
        if isinstance(value, bytes):
            return value.decode()
        value[...] = np.frompyfunc(bytes.decode, 1, 1)(value)
        return value

    def asstr(self, *arguments: Any, **options: Any) -> Any:
        return h5py.Dataset(self.id).asstr(*arguments, **options)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if _encoding(self.dtype) == "utf-8":
            return np.asarray(self[...], dtype)
        return super().__array__(dtype)


class _Group(h5py.Group):
    attrs = property(_Attributes)

    def __getitem__(self, name: Any) -> Any:
        return _as_old(super().__getitem__(name))

    def create_group(self, *arguments: Any, **options: Any) -> Any:
        return _as_old(super().create_group(*arguments, **options))

    def create_dataset(self, *arguments: Any, **options: Any) -> Any:
        return _as_old(super().create_dataset(*arguments, **options))


def _as_old(item: Any) -> Any:
    if isinstance(item, h5py.Dataset | h5py.Group):
        item.__class__ = _Dataset if isinstance(item, h5py.Dataset) else _Group
    return item


class _AnyFile(ABCMeta):
    def __instancecheck__(cls, instance: Any) -> bool:
        """Count files that other libraries opened as instances too."""
        return (
            isinstance(instance, h5py.File) if cls is File else super().__instancecheck__(instance)
        )


class File(_Group, h5py.File, metaclass=_AnyFile):
    """Without a mode, a file is opened for writing where that is possible, and made if missing."""

    attrs = property(lambda self: _Attributes(self["/"]))

    def __init__(self, name: Any, mode: str | None = None, *arguments: Any, **options: Any) -> None:
        if mode is not None or not isinstance(name, str | bytes | os.PathLike):
            super().__init__(name, mode or "r", *arguments, **options)
            return
        try:
            super().__init__(name, "a", *arguments, **options)
        except OSError:
            super().__init__(name, "r", *arguments, **options)


def restored(module: ModuleType) -> AbstractContextManager[None]:
    """Give datasets `value`, which reads the whole of one."""
    return added(h5py.Dataset, {"value": property(lambda dataset: dataset[()])})


MODULES = {"h5py": Changes({"highlevel": Moved("h5py")}, reverted={"File": File})}
