"""Noting the checkpoints that a program writes, and naming them when it ends."""

import functools
import multiprocessing.util
import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from enum import Enum, auto
from pathlib import Path
from typing import Any

import tensorflow.compat.v1 as tf
from tf_keras.src.engine import training
from tf_keras.src.saving.legacy import hdf5_format

from graphkit.program.messages import say
from graphkit.tf1_shim.overlay import replaced


class Holds(Enum):
    """What a saved file has of a model."""

    WEIGHTS = auto()
    GRAPH = auto()
    TRAINING = auto()  # its graph, with a loss that was minimised


_FOLDERS_NAMED = 5
#: By process, since a forked child inherits this: each path that was written. The newest is last.
_written: dict[int, dict[Path, Holds]] = {}


@contextmanager
def noted() -> Iterator[None]:
    """Note what savers and Keras models write within the block, for `summary` at the exit."""
    writers: list[tuple[Any, str, Callable[..., None]]] = [
        (tf.train.Saver, "save", _after_saver),
        (tf.train.Checkpoint, "save", _after_checkpoint),
        (tf.train.CheckpointManager, "save", _after_checkpoint),
        (training.Model, "save_weights", _after_keras_weights),
        (hdf5_format, "save_weights_to_hdf5_group", _after_hdf5),  # every HDF5 file of Keras's
    ]
    with ExitStack() as stack:
        for owner, name, after in writers:
            stack.enter_context(replaced(owner, {name: _followed(getattr(owner, name), after)}))
        yield


def _followed(save: Callable[..., Any], after: Callable[..., None]) -> Callable[..., Any]:
    """Return a `save` that then calls `after` with its result and its arguments."""

    @functools.wraps(save)
    def wrapped(*arguments: Any, **named: Any) -> Any:
        result = save(*arguments, **named)
        after(result, *arguments, **named)
        return result

    return wrapped


def _after_saver(prefix: Any, saver: Any, sess: Any, *_: Any, **__: Any) -> None:
    ops = sess.graph.get_operations() if sess else []
    _note(prefix, Holds.TRAINING if any("gradients/" in op.name for op in ops) else Holds.GRAPH)


def _after_checkpoint(prefix: Any, *_: Any, **__: Any) -> None:
    _note(prefix, Holds.WEIGHTS)


def _after_keras_weights(result: None, model: Any, filepath: Any, *_: Any, **__: Any) -> None:
    _note(filepath, Holds.WEIGHTS)


def _after_hdf5(result: None, f: Any, *_: Any, **__: Any) -> None:
    if "training_config" in f.file.attrs:
        _note(f.file.filename, Holds.TRAINING)
    else:
        _note(f.file.filename, Holds.GRAPH if "model_config" in f.file.attrs else Holds.WEIGHTS)


def _note(path: Any, holds: Holds) -> None:
    if not isinstance(path, str | bytes | Path):
        return  # an open file, or a saver without variables
    if os.getpid() not in _written:
        # Unlike `atexit`, this also runs at the end of a `multiprocessing.Process`.
        multiprocessing.util.Finalize(None, _report, exitpriority=0)
    own, place = _written.setdefault(os.getpid(), {}), Path(os.fsdecode(path)).absolute()
    own.pop(place, None)
    own[place] = holds


def _report() -> None:
    if text := summary(_written[os.getpid()]):
        say(text)


def summary(written: dict[Path, Holds]) -> str:
    """Return lines that name the newest file of each folder, and the commands to go on with.

    `written` has the oldest path first. One that is gone, as a pruned checkpoint is, is left out.
    The commands inspect and export the newest, and train the newest that has a loss.
    """
    kept = {found: holds for path, holds in written.items() if (found := _still_there(path))}
    if not kept:
        return ""
    newest = list({path.parent: path for path in kept}.values())[-_FOLDERS_NAMED:]
    others = len(kept) - len(newest)
    names = ", ".join(map(str, newest)) + (f", and {others} more" if others else "")
    last = list(kept)[-1]
    commands = [["inspect-graph", last], ["export-ckpt", last, "--output", "weights.npz"]]
    for wanted, more in [(Holds.TRAINING, []), (Holds.GRAPH, ["--set", "model.loss=LOSS"])]:
        if stages := [s for path in kept if kept[path] == wanted and (s := _stage(path))]:
            commands.append(["train", "--stage", stages[-1], "--data", "DATA", "--towers", "2"])
            commands[-1] += more
            break
    lines = [f"  graphkit {shlex.join(map(str, words))}" for words in commands]
    return "\n".join([f"The program saved {names}. To go on:", *lines])


def _still_there(path: Path) -> Path | None:
    """Return what to call the file or prefix `path`, or None if it is gone.

    A SavedModel's variables go by its folder, which an Estimator renames when it is complete.
    """
    if path.name == path.parent.name == "variables":
        written = path.parents[1]
        for folder in (written, written.parent / written.name.removeprefix("temp-")):
            if any((folder / f"saved_model.{end}").exists() for end in ("pb", "pbtxt")):
                return folder
    return path if path.exists() or Path(f"{path}.index").exists() else None


def _stage(path: Path) -> Path | None:
    """Return the file that has the graph of a saved model, or None if that was not written."""
    meta = Path(f"{path}.meta")
    return meta if meta.exists() else path if path.exists() else None
