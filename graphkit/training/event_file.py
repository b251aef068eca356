"""The event file that TensorBoard reads."""

import os
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import tensorflow.compat.v1 as tf

from graphkit.runtime import tensorflow_writing


class EventWriter(AbstractContextManager["EventWriter"]):
    """A writer of a new TensorBoard event file in `folder`, for a run that starts after `step`.

    Unlike `FileWriter`, it writes on the caller's thread, where a full disk can be reported.
    """

    def __init__(self, folder: Path, step: int) -> None:
        self._path = folder / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        with tensorflow_writing(self._path):
            self._file = tf.io.TFRecordWriter(str(self._path))
        self._write(0, file_version="brain.Event:2")
        # Tells TensorBoard to drop what an interrupted run logged after its last checkpoint.
        self._write(step + 1, session_log=tf.SessionLog(status=tf.SessionLog.START))

    def graph(self, graph: tf.Graph) -> None:
        self._write(0, graph_def=graph.as_graph_def(add_shapes=True).SerializeToString())

    def summary(self, step: int, serialised: bytes) -> None:
        """Write a serialised `Summary`, unless it is empty."""
        if serialised:
            self._write(step, summary=tf.Summary.FromString(serialised))

    def values(self, step: int, values: Mapping[str, float | None], prefix: str) -> None:
        """Write each value that is not None as a scalar summary, tagged `prefix` + its name."""
        known = {name: value for name, value in values.items() if value is not None}
        entries = [tf.Summary.Value(tag=prefix + n, simple_value=v) for n, v in known.items()]
        self._write(step, summary=tf.Summary(value=entries))

    def trace(self, step: int, metadata: tf.RunMetadata) -> None:
        tagged = {"tag": f"step {step}", "run_metadata": metadata.SerializeToString()}
        self._write(step, tagged_run_metadata=tagged)

    def flush(self) -> None:
        with tensorflow_writing(self._path):
            self._file.flush()

    def __exit__(self, *details: object) -> None:
        with tensorflow_writing(self._path):
            self._file.close()

    def _write(self, step: int, **content: object) -> None:
        event = tf.Event(wall_time=time.time(), step=step, **content)
        with tensorflow_writing(self._path):
            self._file.write(event.SerializeToString())
