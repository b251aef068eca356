"""Which scans a run trains and validates on."""

from dataclasses import dataclass

from graphkit import warn
from graphkit.stages.rpn.options import RpnConfig
from graphkit.stages.rpn.readers import KittiScans, split_files
from graphkit.stages.rpn.sampling import has_targets
from graphkit.stages.rpn.scans import Scans
from graphkit.stages.rpn.synthetic import SyntheticScans


@dataclass(frozen=True)
class ScanSplits:
    """A run's scans. `val` is None if there are too few to hold any out."""

    train: Scans
    val: Scans | None


def open_splits(config: RpnConfig) -> ScanSplits:
    """List the scans of `config.data`, or make synthetic ones where it names no path."""
    options = config.data
    files = split_files(options)
    val = KittiScans(files.val, options) if files.val else None
    if not options.paths:
        train = SyntheticScans(options, training=True)
        return ScanSplits(train, val or SyntheticScans(options, training=False))
    remedy = "Give --val-data, or list scans in ImageSets/train.txt and val.txt."
    if val is None or (files.held_out and not has_targets(val, config)):
        warn(f"Too few {config.object_class.name} scans to hold any out for validation. {remedy}")
        return ScanSplits(KittiScans(files.train + files.val, options), None)
    if files.held_out:
        warn(
            "Validating on the last fifth of the scans. Scans of one street may lie on both sides "
            f"of the split, which makes the scores too high. {remedy}"
        )
    return ScanSplits(KittiScans(files.train, options), val)
