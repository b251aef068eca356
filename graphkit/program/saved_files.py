"""Noting the checkpoints that a program writes, and naming them when it ends."""

import functools
import multiprocessing.util
import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import tensorflow.compat.v1 as tf
from tf_keras.src.engine import training

from graphkit.program.messages import say
from graphkit.tf1_shim.overlay import replaced

_FOLDERS_NAMED = 5
#: By process, since a forked child inherits this: each path that was written, and whether it is
#: a whole Keras model. The newest is last.
_written: dict[int, dict[Path, bool]] = {}


@contextmanager
def noted() -> Iterator[None]:
    """Note what savers and Keras models write within the block, for `summary` at the exit."""

    def by_result(save: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(save)
        def wrapped(*arguments: Any, **named: Any) -> Any:
            _note(prefix := save(*arguments, **named), False)
            return prefix

        return wrapped

    def by_argument(save: Callable[..., Any], is_model: bool) -> Callable[..., Any]:
        @functools.wraps(save)
        def wrapped(model: Any, filepath: Any, *rest: Any, **named: Any) -> None:
            save(model, filepath, *rest, **named)
            _note(filepath, is_model)

        return wrapped

    model = training.Model
    with ExitStack() as stack:
        for owner in (tf.train.Saver, tf.train.Checkpoint):
            stack.enter_context(replaced(owner, {"save": by_result(owner.save)}))
        methods = {
            "save": by_argument(model.save, True),
            "save_weights": by_argument(model.save_weights, False),
        }
        stack.enter_context(replaced(model, methods))
        yield


def _note(path: Any, is_model: bool) -> None:
    if not isinstance(path, str | bytes | Path):
        return  # an open file, or a saver without variables
    if os.getpid() not in _written:
        # Unlike `atexit`, this also runs at the end of a `multiprocessing.Process`.
        multiprocessing.util.Finalize(None, _report, exitpriority=0)
    own, place = _written.setdefault(os.getpid(), {}), Path(os.fsdecode(path)).absolute()
    own.pop(place, None)
    own[place] = is_model


def _report() -> None:
    if text := summary(_written[os.getpid()]):
        say(text)


def summary(written: dict[Path, bool]) -> str:
    """Return lines that name the newest file of each folder, and commands for the newest of all.

    `written` says of each path, oldest first, whether it is a whole Keras model. A path that is
    gone, as a pruned checkpoint is, is left out.
    """
    kept = [path for path in written if path.exists() or Path(f"{path}.index").exists()]
    if not kept:
        return ""
    newest = list({path.parent: _model_of(path) for path in kept}.values())
    others = len(kept) - len(newest := newest[-_FOLDERS_NAMED:])
    names = ", ".join(map(str, newest)) + (f", and {others} more" if others else "")
    last = _model_of(kept[-1])
    commands = [["inspect-graph", last], ["export-ckpt", last, "--output", "weights.npz"]]
    meta = Path(f"{last}.meta")
    if meta.exists() or written[kept[-1]] or last != kept[-1]:
        stage = meta if meta.exists() else last
        commands.append(["train", "--stage", stage, "--data", "DATA", "--towers", "2"])
    lines = [f"  graphkit {shlex.join(map(str, words))}" for words in commands]
    return "\n".join([f"The program saved {names}. To go on:", *lines])


def _model_of(path: Path) -> Path:
    """Return the SavedModel whose variables `path` is the prefix of, or else `path`."""
    is_inside = path.name == "variables" and (path.parents[1] / "saved_model.pb").exists()
    return path.parents[1] if is_inside else path
