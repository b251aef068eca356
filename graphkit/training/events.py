"""What `train` yields."""

from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from graphkit.config import Config
from graphkit.notices import Notice, listening, once_each
from graphkit.stage.base import Evaluation

Reason = Literal["completed", "already completed", "no improvement", "interrupted"]


@dataclass(frozen=True)
class Started:
    """The event before a stage's first step. `facts` are lines of text by short heading."""

    config: Config
    run_dir: Path
    step: int
    facts: Mapping[str, str]


@dataclass(frozen=True)
class Stepped:
    """The event after an update.

    `step` is the number of updates done. `scalars` has the loss, its terms, the metrics and the
    learning rate. `input_wait` is in seconds.
    """

    step: int
    scalars: Mapping[str, float]
    seconds: float  # input wait included; validation and saving not
    input_wait: float


@dataclass(frozen=True)
class Validated:
    """The event after a validation."""

    step: int
    evaluation: Evaluation
    metric: str  # the one that picks the best checkpoint
    is_best: bool


@dataclass(frozen=True)
class Profiled:
    """The event after a profiled step.

    `trace` is its Chrome trace file. `scopes` are the costliest name scopes, each with the total
    seconds of its ops.
    """

    trace: Path
    scopes: Sequence[tuple[str, float]]


@dataclass(frozen=True)
class Finished:
    """The event at a stage's end. `evaluation` is its last validation, if it had one."""

    config: Config
    run_dir: Path
    step: int
    reason: Reason
    evaluation: Evaluation | None


Event = Notice | Started | Stepped | Validated | Profiled | Finished


def with_notices(events: Generator[Event, None, object]) -> Generator[Event, None, None]:
    """Yield `events`, each preceded by the notices that were issued while it was produced.

    Repeats of those notices are dropped, and any issued just before a failure are yielded before
    the exception. A notice that `events` itself yields reports an occurrence, so it may repeat.
    """
    pending: deque[Notice] = deque()
    listener = once_each(pending.append)

    def given() -> Iterator[Notice]:
        while pending:
            yield pending.popleft()

    with closing(events):
        while True:
            try:
                with listening(listener):
                    event = next(events, None)
            except Exception:
                yield from given()
                raise
            yield from given()
            if event is None:
                return
            yield event
