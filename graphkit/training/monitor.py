"""Keeping a run's status file and `report.html` current, by watching its events."""

import time
from collections import deque
from collections.abc import Generator, Mapping
from contextlib import closing, suppress

from graphkit.errors import InputError
from graphkit.formats.files import write_atomically
from graphkit.notices import warn
from graphkit.runs import report
from graphkit.runs.activity import Activity
from graphkit.training.events import Event, Finished, Started, Stepped, Validated
from graphkit.training.plan import Plan

_STATUS_SECONDS, _REPORT_SECONDS = 2.0, 15.0
#: The least time between reports, as a multiple of the time that the last one took to write.
_REPORT_INTERVAL_FACTOR = 100
_PACE_SAMPLES = 300  # ten minutes, so that the mean speed includes some validations


def monitored(
    plan: Plan, events: Generator[Event, None, Finished]
) -> Generator[Event, None, Finished]:
    """Yield `events` unchanged, while updating the status file and report in `plan`'s folder."""
    monitor = _Monitor(plan)
    try:
        with closing(events):
            while True:
                event = next(events)
                monitor.see(event)
                yield event
    except StopIteration as end:
        return end.value
    except BaseException as error:
        monitor.see_end(error)
        raise


class _Monitor:
    def __init__(self, plan: Plan) -> None:
        folder, step = plan.folder, plan.resumable.record.step if plan.resumable else 0
        self._folder, self._step = folder, step
        self._former = folder.activity.read_bytes() if folder.activity.is_file() else None
        self._activity = Activity(step=step, detail="starting", changes=tuple(plan.changes))
        self._activity.write(folder.activity)
        self._facts: Mapping[str, str] | None = None
        self._pictures: report.Pictures | None = None
        self._validated: Validated | None = None
        self._times: deque[tuple[int, float]] = deque(maxlen=_PACE_SAMPLES)
        self._next_status = self._next_report = self._earliest_report = 0.0

    def see(self, event: Event) -> None:
        """Update the status file and the report for `event`, if they are due."""
        match event:
            case Stepped():
                self._step, now = event.step, time.monotonic()
                if now >= self._next_status:
                    self._next_status = now + _STATUS_SECONDS
                    self._write_status()
                if now >= self._next_report:
                    self._write_report()
            case Started():
                self._facts, self._step = event.facts, event.step
                self._times.clear()
            case Validated():  # drawn after the next step, when its checkpoint is saved too
                self._validated, self._next_report = event, self._earliest_report
            case Finished():
                self._step = event.step
                self._end("stopped" if event.reason == "interrupted" else "finished")

    def see_end(self, error: BaseException) -> None:
        """Record in the status file that the run ended with `error`."""
        if self._activity.state != "running":
            return
        if isinstance(error, InputError) and self._facts is None and self._step:
            self._restore_status()  # the command was refused, and the run is as it was
        elif isinstance(error, GeneratorExit | KeyboardInterrupt):
            self._end("stopped")
        else:
            self._end("failed", str(error).partition("\n")[0] or type(error).__name__)

    def _end(self, state: str, detail: str = "") -> None:
        """Write the final status and, if training had started, the report.

        `state` is "finished", "stopped" or "failed", and `detail` the cause of a failure.
        """
        self._write_status(state, detail)
        if self._facts is not None:
            self._write_report()

    def _write_status(self, state: str = "running", detail: str = "") -> None:
        self._times.append((self._step, time.monotonic()))
        (first, start), (last, end) = self._times[0], self._times[-1]
        pace = (end - start) / (last - first) if last > first else None
        self._activity = self._activity.changed(
            state=state, detail=detail, step=self._step, seconds_per_step=pace
        )
        with suppress(OSError):  # the log or the next checkpoint will report a full disk
            self._activity.write(self._folder.activity)

    def _restore_status(self) -> None:
        """Put the status file back as it was before this command."""
        if self._former is None:
            self._folder.activity.unlink(missing_ok=True)
        else:
            write_atomically(self._folder.activity, self._former)

    def _write_report(self) -> None:
        start = time.monotonic()
        try:
            if event := self._validated:
                self._validated = None
                self._pictures = report.draw_pictures(event.step, event.evaluation)
            is_live = self._activity.state == "running"
            report.write_report(self._folder, self._facts or {}, self._pictures, is_live)
        except Exception as error:  # an image that cannot be drawn, say
            warn(f"{self._folder.report} could not be written: {error}")
        end = time.monotonic()
        self._earliest_report = end + _REPORT_INTERVAL_FACTOR * (end - start)
        self._next_report = max(self._earliest_report, end + _REPORT_SECONDS)
