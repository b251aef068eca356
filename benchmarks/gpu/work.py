"""What a case's process is asked for, and what each kind of case gives it to time."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.gpu.cases import Case


@dataclass(frozen=True)
class Job:
    """A case with its scratch `folder`. A `rehearsal` is tiny and on the CPU."""

    case: Case
    folder: Path
    rehearsal: bool
    #: Real data for a stage, in place of its synthetic examples.
    data: Path | None


@dataclass(frozen=True)
class Work:
    """A training loop that is ready for its first step."""

    #: Takes one step and waits for its loss. Returns the seconds of input wait, if it knows them.
    step: Callable[[], float | None]
    examples: int
    #: Returns the peak of the GPU's allocated bytes since the last call.
    peak_bytes: Callable[[], int]
    #: How many steps' examples may have been loaded ahead.
    loaded_ahead: int = 0


#: Opens the GPU and returns the work. Building the graph comes before it, and needs no GPU.
Start = Callable[[], Work]
