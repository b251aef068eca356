"""Settings that make each built-in stage as small as it can be."""

OVERRIDES = {
    "stage1": [],
    "stage2": [],
    "deeplab": [],
    "crf-finetune": [],
    "rpn": [],
    "odometry": [],
}
#: The same as command-line arguments.
TINY = {stage: [word for o in own for word in ("--set", o)] for stage, own in OVERRIDES.items()}
