"""Rewinding a run's `state.sqlite` to the step of its checkpoint, or saying why that fails."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from graphkit.data.dataset import Field
from graphkit.data.state import StateStore
from graphkit.notices import warn
from graphkit.weights.record import Record


@contextmanager
def open_state(
    fields: Mapping[str, Field], path: Path, record: Record | None
) -> Iterator[StateStore]:
    """Open the carried state at `path`, rewound to `record`'s step, or empty for a new run.

    Warns if some of the state is lost, and raises if the file is damaged. `fields` gives the shape
    and dtype of each piece of one example's state, by name.
    """
    if fields and record is None and path.is_file():
        path.unlink()  # left by an attempt that saved no checkpoint, so nothing in it is needed
    was = "empty" if path.exists() else "missing"
    with StateStore(fields, path) as store:
        loss = _rewind(store, record, was) if fields and record else None
        store.commit(history_from=0)
        if loss:
            warn(f"{loss}, so this resume is not exact.")
        yield store


def _rewind(store: StateStore, record: Record, was: str) -> str | None:
    """Rewind `store` to `record`'s step.

    Return a description of any lost state, or None. `was` is "empty" or "missing", for the message
    about a file without rows. Raises if the contents do not match the record.
    """
    had_later_rows = store.rewind(record.step)
    found, expected = store.digest(), record.state
    if found == expected:
        return None
    if not found.count and (store.is_new or (expected and not had_later_rows)):
        return f"{store.path} is {was}. Carried state starts empty"
    if expected is None:  # early builds of 0.1.0 recorded no digest
        return None
    if had_later_rows and found.count < expected.count:
        return (
            f"{store.path} no longer reaches back to step {record.step}. Of its {expected.count} "
            f"entries then, {expected.count - found.count} start empty"
        )
    raise store.damaged(f"it does not hold what the checkpoint of step {record.step} recorded")
