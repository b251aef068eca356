"""What an export wrote, and how closely that matches its source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from graphkit.graphdef.tensors import Endpoint


@dataclass(frozen=True)
class Exported:
    """The files that `export_checkpoint` wrote, and how closely they match their source."""

    source: Path
    format: str
    files: Sequence[Path]
    #: Whether moving averages stand in for the weights.
    averaged: bool
    #: What loaded the export again, and the largest difference that it found: for each output of
    #: a graph (the share of unequal values, if they are integers), or under `weights`.
    verified_with: str
    differences: Mapping[str, float]
    #: For weights: how many variables and values.
    variables: int | None = None
    values: int | None = None
    #: For a graph: its tensors, under the names that the format knows them by.
    inputs: Sequence[Endpoint] = ()
    outputs: Sequence[Endpoint] = ()
    warnings: Sequence[str] = field(default_factory=list)
