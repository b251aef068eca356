"""Which scans a run trains and validates on."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from graphkit import InputError, warn
from graphkit.data import block_length, choose_held_out, divided
from graphkit.stages.rpn.options import RpnConfig, ScanOptions
from graphkit.stages.rpn.readers import (
    KittiScans,
    Layout,
    ScanFiles,
    evaluation_files,
    object_sizes,
)
from graphkit.stages.rpn.sampling import has_targets
from graphkit.stages.rpn.scans import Scans
from graphkit.stages.rpn.synthetic import SyntheticScans


@dataclass(frozen=True)
class ScanSplits:
    """A run's scans. `val` is None if there are too few to hold any out."""

    train: Scans
    val: Scans | None


@dataclass(frozen=True)
class FileSplits:
    """A run's training and validation files.

    `block` is the `data.split_block` by which validation scans were split off, or None if the user
    chose them.
    """

    train: list[ScanFiles]
    val: list[ScanFiles]
    block: int | str | None


def open_splits(config: RpnConfig) -> ScanSplits:
    """List the scans of `config.data`, or make synthetic ones where it names no path."""
    options = config.data
    files = split_files(options)
    val = KittiScans(files.val, options) if files.val else None
    if not options.paths:
        train = SyntheticScans(options, training=True)
        return ScanSplits(train, val or SyntheticScans(options, training=False))
    remedy = "Give --val-data, or list scans in ImageSets/train.txt and val.txt."
    if val is None or (files.block and not has_targets(val, config)):
        warn(f"Too few {config.object_class.name} scans to hold any out for validation. {remedy}")
        return ScanSplits(KittiScans(files.train + files.val, options), None)
    if files.block == "tail":
        warn(
            "With data.split_block=tail, scans of one street may lie on both sides of the split, "
            f"which makes the scores too high. {remedy}"
        )
    return ScanSplits(KittiScans(files.train, options), val)


def split_files(options: ScanOptions) -> FileSplits:
    """Split the scans under `options.paths` into training and validation files.

    Validation uses `options.val_paths`; failing that, the `ImageSets` lists; failing that, a fifth
    of each path's scans, in whole streets. Without any paths, both splits are empty.
    """
    train: list[ScanFiles] = []
    val: list[ScanFiles] = []
    block = None
    for path in options.paths:
        layout = Layout.find(path)
        parts = None if path.is_file() else layout.split()
        if parts is None:
            files = layout.listed(path) if path.is_file() else layout.all_files()
            parts = files, []
            if not options.val_paths:
                block = block or options.split_block or block_length(len(files))
                groups = None if block == "tail" else streets(files)
                parts = divided(files, choose_held_out(len(files), block, groups=groups))
        train += parts[0]
        val += parts[1]
    if options.paths and not train:
        raise InputError(f"{options.paths[0]}: val.txt lists every scan. Leave some to train on.")
    return FileSplits(train, evaluation_files(options.val_paths) or val, block)


def streets(files: Sequence[ScanFiles]) -> np.ndarray:
    """Return a number [N] for each scan that is the same for scans of one stretch of street.

    KITTI's scans are shuffled, so their order does not tell. But its labels come from tracks, and
    an object keeps its size to the centimetre in every scan. So scans are joined by the sizes that
    they share. A size that one scan has twice is a labelling tool's default, and joins nothing.
    """
    scans_of: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for index, each in enumerate(files):
        with suppress(InputError):  # checking the data reports it
            for size in object_sizes(each.labels):
                scans_of[size].append(index)
    tracks = [scans for scans in scans_of.values() if len(set(scans)) == len(scans)]
    links = np.array([(scans[0], scan) for scans in tracks for scan in scans], int).reshape(-1, 2)
    graph = coo_array((np.ones(len(links)), tuple(links.T)), shape=(len(files), len(files)))
    return connected_components(graph, directed=False)[1]
