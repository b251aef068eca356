"""An inspection's figures as text, the same in the terminal and on the page."""

from collections import defaultdict
from collections.abc import Sequence
from typing import get_args

from graphkit.errors import counted, name_some
from graphkit.formats.figures import figure_text
from graphkit.formats.tables import Table
from graphkit.graphdef.tensors import Endpoint, Shape
from graphkit.inspection.report import Inspection, Variable, task_of
from graphkit.weights.record import Role


def scaled(value: float, unit: str = "") -> str:
    """Format `value` to three digits with a decimal prefix and `unit`: "1.23 M" or "45.6 kB"."""
    for prefix in ("", "k", "M", "G", "T", "P"):
        if value < 999.5 or prefix == "P":
            break
        value /= 1000
    return f"{value:.3g} {prefix}{unit}".strip()


def shape_text(shape: Shape | None) -> str:
    """Format a shape as "[?, 224, 3]", or as "any shape" if its rank is unknown."""
    if shape is None:
        return "any shape"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def device_text(device: str | None) -> str:
    """Shorten a device's name: `/job:worker/task:1/device:GPU:0` gives `worker/task:1/GPU:0`."""
    return (device or "").replace("/device:", "/").removeprefix("/").removeprefix("job:")


def overview(inspection: Inspection) -> list[tuple[str, str]]:
    """Return the (label, text) rows that sum up an inspection: facts, parameters, FLOPs, etc."""
    rows = [*inspection.facts.items(), ("parameters", f"{inspection.parameters:,}")]
    if inspection.nodes is not None:
        ops = f"{inspection.nodes:,}"
        if inspection.function_nodes:
            ops += f", and {inspection.function_nodes:,} in functions"
        rows.append(("ops", ops))
    if inspection.flops:
        rows.append(("FLOPs per step", scaled(inspection.flops)))
    if inspection.transfers:
        total = sum(transfer.bytes for transfer in inspection.transfers)
        rows.append(("between devices", f"{scaled(total, 'B')} per step"))
    if inspection.network_bytes:
        rows.append(("over the network", f"{scaled(inspection.network_bytes, 'B')} per step"))
    if inspection.losses:
        rows.append(("losses", name_some(inspection.losses, 12)))
    summaries = (inspection.summaries or {}).items()
    return rows + [(f"summary {kind}", name_some(names, 12)) for kind, names in summaries if names]


def variable_table(variables: Sequence[Variable]) -> Table:
    """Return a table with one row for each variable, without its empty columns."""
    heading = ["name", "shape", "type", "role", "group", "device", "mean", "std", "min", "max", ""]
    rows = []
    for v in variables:
        figures = [""] * 5
        if s := v.statistics:
            flag = f"{s.not_finite:,} NaN or infinite" if s.not_finite else ""
            figures = [*map(figure_text, (s.mean, s.std, s.min, s.max)), flag]
        place = [v.group or "", device_text(v.device)]
        rows.append([v.name, shape_text(v.shape), v.dtype, v.role, *place, *figures])
    return without_empty_columns(Table("Variables", heading, rows))


def tables(inspection: Inspection) -> list[Table]:
    """Return the non-empty tables of inputs and outputs, roles, devices, transfers and scaling."""
    made = [*_endpoints(inspection), _roles(inspection), _devices(inspection)]
    made += [_network(inspection), _links(inspection), _scaling(inspection)]
    return [without_empty_columns(table) for table in made if table.rows]


def diff_tables(inspection: Inspection) -> list[Table]:
    """Return the tables of `--diff`, by scope and by changed variable; none without a diff."""
    if (diff := inspection.diff) is None:
        return []
    scopes = [
        [
            s.name,
            *(str(count or "") for count in (s.added, s.removed, s.reshaped, s.moved, s.unchanged)),
            figure_text(s.largest) if s.moved else "",
            figure_text(s.relative) if s.moved else "",
        ]
        for s in diff.scopes
    ]
    heading = ["scope", "added", "removed", "reshaped", "moved", "unchanged"]
    names = [
        *([n, f"{shape_text(a)} -> {shape_text(b)}"] for n, (a, b) in diff.reshaped.items()),
        *([name, "removed"] for name in diff.removed),
        *([name, "added"] for name in diff.added),
    ]
    made = [
        Table(f"From here to {diff.other}", [*heading, "largest change", "relative"], scopes),
        Table("Changed variables", ["name", "change"], names),
    ]
    return [without_empty_columns(table) for table in made if table.rows]


def comparison_rows(inspection: Inspection) -> list[tuple[str, str]]:
    """Return (label, text) rows for the updates that `--check` compared; none if it did not."""
    if (c := inspection.comparison) is None:
        return []
    towers = counted(c.towers, "tower")
    batches = f"{c.accumulate} micro-batches" if c.accumulate > 1 else "1 micro-batch"
    rows = [
        ("one update", f"{c.examples} examples on 1 tower, against {towers} x {batches}"),
        (
            "gradients differ",
            f"by {c.relative_difference:.2g} of their norm, "
            f"at most {c.largest_difference:.2g} (in {c.variable})",
        ),
        ("weights differ", f"by at most {c.weight_difference:.2g}"),
    ]
    if c.sequential_difference is not None:
        text = f"the same slices, in sequence on 1 tower, differ by {c.sequential_difference:.2g}"
        rows.append(("control", text))
    return rows


def _endpoints(inspection: Inspection) -> list[Table]:
    """Return a table of inputs and outputs for each signature, or one table if there is none."""

    def row(side: str, e: Endpoint) -> list[str]:
        split = "" if e.batch_axis is None else f"axis {e.batch_axis}: {shape_text(e.per_tower)}"
        return [e.name, side, shape_text(e.shape), e.dtype or "", split]

    def table(title: str, inputs: Sequence[Endpoint], outputs: Sequence[Endpoint]) -> Table:
        rows = [*(row("input", e) for e in inputs), *(row("output", e) for e in outputs)]
        return Table(title, ["name", "", "shape", "type", "each tower's share"], rows)

    if inspection.signatures:
        return [
            table(f"Signature {n}", s.inputs, s.outputs) for n, s in inspection.signatures.items()
        ]
    title = "Inputs" if inspection.kind == "stage" else "Likely inputs and outputs"
    return [table(title, inspection.inputs or (), inspection.outputs or ())]


def _roles(inspection: Inspection) -> Table:
    """Return a table of variable totals by role, group and device."""
    alike = defaultdict(list)
    for v in inspection.variables:
        alike[v.role, v.group or "", device_text(v.device)].append(v)
    rows = [
        [
            *key,
            f"{len(own):,}",
            f"{sum(v.size for v in own):,}",
            scaled(sum(v.bytes for v in own), "B"),
        ]
        for key, own in sorted(alike.items(), key=lambda item: get_args(Role).index(item[0][0]))
    ]
    return Table("Variables by role", ["role", "group", "device", "count", "values", "size"], rows)


def _devices(inspection: Inspection) -> Table:
    """Return a table of each device's ops, bytes sent and received, and estimated memory."""

    def amount(size: int) -> str:
        return scaled(size, "B") if size else ""

    moved, rows = inspection.transfers or (), []
    for device, ops in (inspection.devices or {}).items():
        memory = (inspection.memory_estimate or {}).get(device)
        sent = sum(t.bytes for t in moved if t.source == device)
        received = sum(t.bytes for t in moved if t.target == device)
        sizes = [sent, received, memory.total if memory else 0]
        rows.append([device_text(device), f"{ops:,}", *map(amount, sizes)])
    heading = ["device", "ops", "sends per step", "receives", "memory (estimate)"]
    return Table("Devices", heading, rows)


def _network(inspection: Inspection) -> Table:
    """Return a table of the bytes per step between each pair of tasks."""
    between: dict[tuple[str, ...], int] = defaultdict(int)
    for t in inspection.transfers or ():
        if t.network:
            between[tuple(device_text(task_of(d)) for d in (t.source, t.target))] += t.bytes
    rows = [[*tasks, scaled(size, "B")] for tasks, size in between.items()]
    return Table("Network", ["from", "to", "per step"], rows)


def _links(inspection: Inspection) -> Table:
    """Return a table of the bytes per step between devices of the same task."""
    rows = [
        [device_text(t.source), device_text(t.target), scaled(t.bytes, "B")]
        for t in inspection.transfers or ()
        if not t.network
    ]
    return Table("Links within a machine", ["from", "to", "per step"], rows)


def _scaling(inspection: Inspection) -> Table:
    """Return the scaling estimate as a table, which is empty if there is no estimate."""
    if (scaling := inspection.scaling_estimate) is None:
        return Table("", (), ())
    title = (
        f"Scaling: an estimate, not a measurement, for {scaled(scaling.flops_per_second)}FLOP/s "
        f"per GPU and {scaled(scaling.gpu_link_bytes_per_second, 'B')}/s between GPUs"
    )
    heading = ["GPUs", "machines", "per GPU link", "per network link"]
    heading += [f"speed-up at {rate} Gbit/s" for rate in scaling.rows[0].speed_up]
    rows = [
        [
            *map(str, (row.gpus, row.machines)),
            *(
                scaled(size, "B") if size else ""
                for size in (row.gpu_link_bytes, row.network_bytes)
            ),
            *(f"{gain:.1f}" for gain in row.speed_up.values()),
        ]
        for row in scaling.rows
    ]
    return Table(title, heading, rows)


def without_empty_columns(table: Table) -> Table:
    """Return the table without its empty columns."""
    kept = [index for index in range(len(table.heading)) if any(row[index] for row in table.rows)]
    rows = [[row[index] for index in kept] for row in table.rows]
    return Table(table.title, [table.heading[index] for index in kept], rows)
