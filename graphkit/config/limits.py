"""Limits common to all stages. Past them a run would only exhaust time or memory.

Each lies well above what anyone trains with. A stage bounds its own keys where it declares them.
"""

from typing import Annotated

from pydantic import Field

MAX_STEP = 2**63 - 1  # the step is an int64
MAX_BATCH = 2**20
MAX_ACCUMULATE = 2**14
MAX_TOWERS_PER_TASK = 128
MAX_TOWERS = 1024
MAX_THREADS = 1024
MAX_ITERATIONS = 100
MAX_PIXELS = 8192**2  # of `--size`
MAX_TOWER_VALUES = 2**30  # in one tower's share of one field

Steps = Annotated[int, Field(gt=0, le=MAX_STEP)]
StepsOrZero = Annotated[int, Field(ge=0, le=MAX_STEP)]
Batch = Annotated[int, Field(gt=0, le=MAX_BATCH)]
Towers = Annotated[int, Field(gt=0, le=MAX_TOWERS_PER_TASK)]
Threads = Annotated[int, Field(gt=0, le=MAX_THREADS)]
Iterations = Annotated[int, Field(gt=0, le=MAX_ITERATIONS)]
