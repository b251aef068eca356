"""The results, beside their targets. The targets are for an H100 or an H200."""

from collections.abc import Mapping

from benchmarks.common import print_table
from benchmarks.gpu.cases import BARE, IMPORTED, RESNETS, TORCH, Case, Figures
from benchmarks.gpu.schedule import Outcome

_MOST_MILLISECONDS = {Case("stage2:nyu", False): 90, Case("stage2:nyu", True): 55}
_LEAST_BUSY = 0.85
_MOST_OVER_TORCH = 1.15
_HEADING = ["Examples per step", "Step, ms", "Input wait", "GPU busy", "GPU memory, GB"]
_TARGET = "Target on an H100 or H200"
_TRAINERS = {IMPORTED: "graphkit", BARE: "A bare loop", TORCH: "PyTorch"}


def print_tables(outcomes: Mapping[Case, Outcome], device: str, rehearsal: bool) -> None:
    """Print a row for each case. A `rehearsal`'s figures are not held against the targets."""
    presets, resnets = [], []
    for case, outcome in outcomes.items():
        if case.subject in RESNETS:
            resnets.append(_resnet_row(case, outcomes, rehearsal))
        else:
            presets.append(_preset_row(case, outcome, rehearsal))
    if presets:
        print_table(f"Published presets, on {device}", ["Case", *_HEADING, _TARGET], presets)
    if resnets:
        ratios = ["Over the bare loop", "Over PyTorch"]
        print_table(f"ResNet-50, on {device}", ["Case", *_HEADING, *ratios, _TARGET], resnets)


def cells(outcome: Outcome) -> list[str]:
    """Return the texts under `_HEADING`."""
    if not isinstance(outcome, Figures):
        return ["", "FAILED", "", "", ""]
    return [
        str(outcome.examples),
        f"{outcome.seconds * 1000:.1f}",
        "n/a" if outcome.input_wait is None else f"{outcome.input_wait:.1%}",
        "n/a" if outcome.busy is None else f"{outcome.busy:.0%}",
        "n/a" if outcome.peak_bytes is None else f"{outcome.peak_bytes / 1e9:.1f}",
    ]


def _preset_row(case: Case, outcome: Outcome, rehearsal: bool) -> list[str]:
    judged = outcome if isinstance(outcome, Figures) and not rehearsal else None
    targets = []
    if most := _MOST_MILLISECONDS.get(case):
        targets.append(_verdict(f"{most} ms", judged and judged.seconds * 1000 <= most))
    is_busy = None if judged is None or judged.busy is None else judged.busy >= _LEAST_BUSY
    targets.append(_verdict(f"{_LEAST_BUSY:.0%} busy", is_busy))
    stage, _, preset = case.subject.partition(":")
    return [f"{stage} `{preset}`, {_mode(case)}", *cells(outcome), "; ".join(targets)]


def _resnet_row(case: Case, outcomes: Mapping[Case, Outcome], rehearsal: bool) -> list[str]:
    own = outcomes[case]
    row = [f"{_TRAINERS[case.subject]}, {_mode(case)}", *cells(own)]
    if case.subject != IMPORTED:
        return [*row, "", "", ""]

    def ratio(subject: str) -> float | None:
        other = outcomes.get(Case(subject, case.mixed))
        are_measured = isinstance(own, Figures) and isinstance(other, Figures)
        return own.seconds / other.seconds if are_measured else None

    over_bare, over_torch = ratio(BARE), ratio(TORCH)
    is_met = None if rehearsal or over_torch is None else over_torch <= _MOST_OVER_TORCH
    ratios = ["n/a" if value is None else f"{value:.2f}" for value in (over_bare, over_torch)]
    return [*row, *ratios, _verdict(f"{_MOST_OVER_TORCH} over PyTorch", is_met)]


def _mode(case: Case) -> str:
    if not case.mixed:
        return "plain"
    return "autocast to bfloat16" if case.subject == TORCH else "`--xla --precision mixed`"


def _verdict(target: str, is_met: bool | None) -> str:
    return target if is_met is None else f"{target}: {'met' if is_met else 'MISSED'}"
