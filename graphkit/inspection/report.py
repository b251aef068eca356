"""The result of an inspection. Its fields are the keys of `--json`; None is what a file lacks."""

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
    """One output of an op, on its way to another. A step sends it between devices `times_sent`."""

    source: str
    output: int
    target: str
    shape: Shape | None
    bytes: int | None
    times_sent: int


def task_of(device: str) -> str:
    """The process that a device belongs to; empty on a single machine."""
    return device.partition("/device:")[0]


@dataclass(frozen=True)
class Statistics:
    """Of the finite values; None if there are none."""

    not_finite: int
    mean: float | None = None
    std: float | None = None
    min: float | None = None
    max: float | None = None
    absolute_sum: float | None = None


@dataclass(frozen=True)
class Variable:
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
    """Totals of a name scope, those inside it included. `devices` counts ops."""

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
    """Bytes per step from one device to another. `network`: they belong to different tasks."""

    source: str
    target: str
    bytes: int
    network: bool


@dataclass(frozen=True)
class ScalingRow:
    """The bytes are those that the busiest link carries one after another, per step."""

    gpus: int
    machines: int
    gpu_link_bytes: int
    network_bytes: int
    #: Examples per second over one GPU's, by the network's Gbit/s.
    speed_up: Mapping[int, float]


@dataclass(frozen=True)
class Scaling:
    """An estimate, and the rates that it assumes."""

    flops_per_second: float
    gpu_link_bytes_per_second: float
    rows: Sequence[ScalingRow]


@dataclass(frozen=True)
class MemoryEstimate:
    """Bytes on one device: its variables, and the most that tensors and later batches take."""

    variables: int
    activations: int

    @property
    def total(self) -> int:
        return self.variables + self.activations


@dataclass(frozen=True)
class Finding:
    """A fault fails `--check`; a note does not. `names` are the variables or ops concerned."""

    kind: str
    severity: Literal["fault", "note"]
    message: str
    names: Sequence[str] = ()
    bytes: int | None = None  # that those ops read and write, where that is the point


@dataclass(frozen=True)
class Comparison:
    """One update on a single tower, against the same update as the run would split it."""

    towers: int
    accumulate: int
    examples: int
    #: The length of the difference of the two gradients, over the length of the first.
    relative_difference: float
    #: The largest difference of one value of the gradient, and the variable that has it.
    largest_difference: float
    variable: str
    #: The same for the weights after the update.
    weight_difference: float
    #: What in the graph makes the two differ rightly. Empty if they agree.
    causes: Sequence[str] = ()
    #: If they differ: the relative difference from one tower that runs the same shares in turn.
    sequential_difference: float | None = None


@dataclass(frozen=True)
class Movement:
    """How far values moved: the largest change, and the change's length over the old length."""

    name: str
    largest: float | None
    relative: float | None


@dataclass(frozen=True)
class ScopeChange:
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
    """From the inspected weights to `other`'s. A stage has no values, so nothing has `moved`."""

    other: str
    added: Sequence[str]
    removed: Sequence[str]
    reshaped: Mapping[str, tuple[Shape | None, Shape]]
    moved: Sequence[Movement]
    scopes: Sequence[ScopeChange]


@dataclass(frozen=True)
class Inspection:
    source: str
    kind: str
    #: Short statements for a reader, such as the batch arithmetic or the writer's version.
    facts: Mapping[str, str]
    #: Values in weights and statistics.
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
    #: For a stage on GPUs or on a cluster.
    scaling_estimate: Scaling | None = None
    #: Worked out only for the page. Left out of the JSON.
    edges: Callable[[], Iterable[Edge]] = field(default=tuple, repr=False, compare=False)

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "fault"]

    def as_json(self) -> dict[str, Any]:
        content = asdict(replace(self, ops={}, edges=tuple))
        del content["ops"], content["edges"]
        return json_ready(content)
