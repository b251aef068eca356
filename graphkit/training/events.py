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
    """A stage is about to take its first step. `facts` are lines of text under short headings."""

    config: Config
    run_dir: Path
    step: int
    facts: Mapping[str, str]


@dataclass(frozen=True)
class Stepped:
    """`step` updates are done. `scalars` has the loss, its terms, the metrics and the rate."""

    step: int
    scalars: Mapping[str, float]
    seconds: float  # input wait included; validation and saving not
    input_wait: float


@dataclass(frozen=True)
class Validated:
    step: int
    evaluation: Evaluation
    metric: str  # the one that picks the best checkpoint
    is_best: bool


@dataclass(frozen=True)
class Profiled:
    """One step was traced. `scopes` are the costliest, with their ops' seconds."""

    trace: Path
    scopes: Sequence[tuple[str, float]]


@dataclass(frozen=True)
class Finished:
    """A stage has ended. `evaluation` is its last validation, if it had one."""

    config: Config
    run_dir: Path
    step: int
    reason: Reason
    evaluation: Evaluation | None


Event = Notice | Started | Stepped | Validated | Profiled | Finished


def with_notices(events: Generator[Event, None, object]) -> Generator[Event, None, None]:
    """`events`, each after the notices that were given while it was made.

    Each of those comes once, and those given just before a failure come ahead of the exception.
    A notice that `events` yields itself tells of something that happened, so it may come again.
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
