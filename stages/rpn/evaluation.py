"""Scoring a network on a fixed set of regions and on whole scans, beside a trivial predictor."""

import math
from functools import partial

import numpy as np

from graphkit import Arrays, Breakdown, Evaluation
from graphkit.data import indices_to_score
from graphkit.stages.rpn.metrics import RECALL_AT, Metrics, ScanScores, region_metrics
from graphkit.stages.rpn.options import ObjectClass, RpnConfig
from graphkit.stages.rpn.proposals import Network, Proposals, Proposer, batch_regions
from graphkit.stages.rpn.sampling import Regions
from graphkit.stages.rpn.scans import Cloud, Labels
from graphkit.stages.rpn.top_view import draw_top_view

PREVIEW_SCANS = 2
REGIONS_PER_SCAN = 128  # a limited evaluation scores one whole scan per this many regions
_UNITS = {
    **dict.fromkeys(["objectness_ap", "proposal_ap"], "fraction"),
    **dict.fromkeys(["centre_error", "centre_error_median", "proposal_error"], "m"),
    **dict.fromkeys(["horizontal_error", "horizontal_error_median"], "m"),
    **{f"recall_at_{count}": "fraction of objects" for count in RECALL_AT},
}


def evaluate(network: Network, data: Regions, config: RpnConfig, most: int | None) -> Evaluation:
    """Score the network and the baseline on single regions and on whole scans.

    `most` limits the regions, and allows one whole scan for every 128 of them. None scores all.

    `network` maps regions [B, N, 3] to their objectness [B] and offsets [B, 3] in metres.
    """
    indices = data.sample(most)
    metrics, baseline = _score_regions(network, data, indices, config)
    kind, crop = config.object_class, config.data.crop
    proposer = Proposer(network, config)
    ours, trivial = ScanScores(kind, crop), ScanScores(kind, crop)
    most_scans = None if most is None else math.ceil(most / REGIONS_PER_SCAN)
    scans = indices_to_score(len(data.scans), most_scans, config.validation)
    pictures: list[Arrays] = []
    each = Breakdown("scan", "proposal_ap", higher_is_better=True, also=f"{len(indices):,} regions")
    for scan in map(data.scans.scan, scans):
        seeds, camera = proposer.seeds(scan.name, scan.cloud), scan.labels.camera
        proposals = proposer.suppress(proposer.refine(scan.name, scan.cloud, seeds), camera)
        trivial.add(proposer.suppress(Proposals(seeds, np.ones(len(seeds))), camera), scan.labels)
        own = ScanScores(kind, crop)
        own.add(proposals, scan.labels)
        ours.pool(own)
        draw = partial(_top_view, scan.name, scan.cloud, kind, scan.labels, proposals)
        each.add(scan.name, {"objects": own.objects, **own.metrics()}, draw)
        if len(pictures) < PREVIEW_SCANS:
            pictures.append(draw())
    protocol = (
        f"{len(indices)} regions, half of them positive, with errors in metres after one pass. "
        f"{len(scans)} whole scans with {ours.objects} {kind.name} labels of moderate difficulty "
        f"or easier, each found if a proposal is within {kind.match_distance:g} m horizontally. "
        "The baseline scores every region alike and predicts no offset."
    )
    metrics, baseline = metrics | ours.metrics(), baseline | trivial.metrics()
    return Evaluation(metrics, baseline, protocol, pictures, each, units=_UNITS)


def _top_view(
    name: str, cloud: Cloud, kind: ObjectClass, labels: Labels, found: Proposals
) -> Arrays:
    """Return a scan's top view, [H, W, 3] uint8 RGB, under the key "proposals and labels"."""
    return {"proposals and labels": draw_top_view(name, cloud, kind, labels, found)}


def _score_regions(
    network: Network, data: Regions, indices: list[int], config: RpnConfig
) -> tuple[Metrics, Metrics]:
    """Return the network's and the baseline's metrics on the regions at `indices`.

    Both have the keys of `region_metrics`. `network` maps regions [B, N, 3] to their objectness [B]
    and offsets [B, 3] in metres.
    """
    size = batch_regions(config)
    batches = []
    for start in range(0, len(indices), size):
        examples = [
            data.example(i, np.random.default_rng(i)) for i in indices[start : start + size]
        ]
        points, labels, truth = (
            np.stack([example[name] for example in examples])
            for name in ("points", "objectness", "offsets")
        )
        batches.append((*network(points), labels > 0, truth * config.reaches))
    scores, offsets, positive, truth = map(np.concatenate, zip(*batches, strict=True))
    return (
        region_metrics(scores, positive, offsets - truth),
        region_metrics(np.ones_like(scores), positive, -truth),
    )
