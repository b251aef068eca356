"""The result of an inspection. The fields of `Inspection` are the keys of `--json`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, NamedTuple

from graphkit.formats.figures import json_ready
from graphkit.graphdef.tensors import Endpoint, Shape
from graphkit.weights.record import Role


class Op(NamedTuple):
    type: str
    device: str


Ops = Mapping[str, Op]


class Edge(NamedTuple):
    """A tensor that flows from output number `output` of the op `source` to the op `target`.

    `times_sent` is how often a step sends it between devices, and 0 if it stays on one.
    `variable` names the variable whose value is sent, if `source` only reads one.
    """

    source: str
    output: int
    target: str
    shape: Shape | None
    bytes: int | None
    times_sent: int
    variable: str | None = None


def task_of(device: str) -> str:
    """Return the job and task that start a device's name, or "" on a single machine.

    `/job:worker/task:1/device:GPU:0` gives `/job:worker/task:1`.
    """
    return device.partition("/device:")[0]


@dataclass(frozen=True)
class Statistics:
    """A variable's count of NaN and infinities, and statistics of the rest (None if none)."""

    not_finite: int
    mean: float | None = None
    std: float | None = None
    min: float | None = None
    max: float | None = None
    absolute_sum: float | None = None


@dataclass(frozen=True)
class Variable:
    """One variable. `size` counts its elements, and `group` names its optimiser group, if any."""

    name: str
    shape: Shape | None
    dtype: str
    role: Role
    size: int
    bytes: int
    device: str | None = None
    group: str | None = None
    statistics: Statistics | None = None


@dataclass
class Scope:
    """A name scope's totals, inner scopes included. `devices` counts its ops by device."""

    name: str
    ops: int = 0
    parameters: int = 0
    flops: int = 0
    devices: dict[str, int] = field(default_factory=dict)
    children: list["Scope"] = field(default_factory=list)


@dataclass(frozen=True)
class SignatureInfo:
    inputs: Sequence[Endpoint]
    outputs: Sequence[Endpoint]


@dataclass(frozen=True)
class Transfer:
    """The bytes per step from one device to another. `network` is true if their tasks differ."""

    source: str
    target: str
    bytes: int
    network: bool


@dataclass(frozen=True)
class ScalingRow:
    """The estimate for one GPU count. Bytes are per step on the busiest link, sent serially."""

    gpus: int
    machines: int
    gpu_link_bytes: int
    network_bytes: int
    #: Throughput relative to one GPU, keyed by the network's speed in Gbit/s.
    speed_up: Mapping[int, float]


@dataclass(frozen=True)
class Scaling:
    """An estimate of the speed-up on more GPUs, and the hardware rates that it assumes."""

    flops_per_second: float
    gpu_link_bytes_per_second: float
    rows: Sequence[ScalingRow]


@dataclass(frozen=True)
class MemoryEstimate:
    """One device's bytes of variables, and its peak bytes of tensors and prefetched batches."""

    variables: int
    activations: int

    @property
    def total(self) -> int:
        return self.variables + self.activations


@dataclass(frozen=True)
class Finding:
    """One result of a check. A fault fails `--check`, and a note does not.

    `names` are the variables or ops concerned.
    """

    kind: str
    severity: Literal["fault", "note"]
    message: str
    names: Sequence[str] = ()
    bytes: int | None = None  # what those ops read and write; only for `runs_on_host`


@dataclass(frozen=True)
class Comparison:
    """How an update on a single tower differs from the same update on towers and micro-batches."""

    towers: int
    accumulate: int
    examples: int
    #: The L2 norm of the difference of the two gradients, divided by the single tower's norm.
    relative_difference: float
    #: The largest difference of one value of the gradient, and the variable that has it.
    largest_difference: float
    variable: str
    #: The same for the weights after the update.
    weight_difference: float
    #: Features of the graph that explain a difference. Empty if they agree.
    causes: Sequence[str] = ()
    #: If they differ: the relative difference from one tower running the same slices in sequence.
    sequential_difference: float | None = None


@dataclass(frozen=True)
class Movement:
    """The change in a variable or scope: the largest of any element, and |change| / |old| in L2."""

    name: str
    largest: float | None
    relative: float | None


@dataclass(frozen=True)
class ScopeChange:
    """A scope's counts of variables by kind of change, and its figures as in `Movement`."""

    name: str
    added: int
    removed: int
    reshaped: int
    moved: int
    unchanged: int
    largest: float | None
    relative: float | None


@dataclass(frozen=True)
class Diff:
    """The changes from the inspected weights to those at the path `other`.

    A stage has no values, so its `moved` is empty.
    """

    other: str
    added: Sequence[str]
    removed: Sequence[str]
    reshaped: Mapping[str, tuple[Shape | None, Shape]]
    moved: Sequence[Movement]
    scopes: Sequence[ScopeChange]


@dataclass(frozen=True)
class Inspection:
    """Everything that `inspect-graph` found. A field is None where the source cannot tell it."""

    source: str
    kind: str
    #: Short statements for a reader, such as the batch arithmetic or the writer's version.
    facts: Mapping[str, str]
    #: The number of values in weights and statistics.
    parameters: int
    variables: Sequence[Variable]
    scopes: Scope
    findings: Sequence[Finding] = ()
    checked: bool = False
    #: Ops at the top level, and in the bodies of functions.
    nodes: int | None = None
    function_nodes: int | None = None
    op_types: Mapping[str, int] | None = None
    devices: Mapping[str, int] | None = None
    #: Per step: twice the multiply-adds of convolutions and matrix products.
    flops: int | None = None
    transfers: Sequence[Transfer] | None = None
    network_bytes: int | None = None
    memory_estimate: Mapping[str, MemoryEstimate] | None = None
    inputs: Sequence[Endpoint] | None = None
    outputs: Sequence[Endpoint] | None = None
    signatures: Mapping[str, SignatureInfo] | None = None
    losses: Sequence[str] | None = None
    summaries: Mapping[str, Sequence[str]] | None = None  # names by kind
    comparison: Comparison | None = None
    diff: Diff | None = None
    #: For another program's graph: the likely settings under which it works as a stage.
    config: Mapping[str, Any] | None = None
    #: The top-level ops by name. Left out of the JSON.
    ops: Ops = field(default_factory=dict, repr=False)
    #: Set only for a stage on GPUs or on a cluster.
    scaling_estimate: Scaling | None = None
    #: Yields the graph's edges, which only the page needs. Left out of the JSON.
    edges: Callable[[], Iterable[Edge]] = field(default=tuple, repr=False, compare=False)

    @property
    def faults(self) -> list[Finding]:
        """The findings that fail `--check`."""
        return [finding for finding in self.findings if finding.severity == "fault"]

    def as_json(self) -> dict[str, Any]:
        """Return the fields as plain JSON values, without `ops` and `edges`."""
        content = asdict(replace(self, ops={}, edges=tuple))
        del content["ops"], content["edges"]
        return json_ready(content)
