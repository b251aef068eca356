"""Settings that make each built-in stage as small as it can be."""

from support import deeplab, deepv2d, odometry, rpn

OVERRIDES = {
    "stage1": deepv2d.TINY,
    "stage2": deepv2d.TINY,
    "deeplab": deeplab.TINY,
    "crf-finetune": deeplab.TINY,
    "rpn": rpn.TINY,
    "odometry": odometry.TINY,
}
#: The same as command-line arguments.
TINY = {stage: [word for o in own for word in ("--set", o)] for stage, own in OVERRIDES.items()}
