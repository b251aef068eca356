"""What is measured, and roughly how much of the card each case needs."""

from dataclasses import dataclass

#: What trains ResNet-50: graphkit from the imported file, the file's own loop, and PyTorch.
IMPORTED, BARE, TORCH = RESNETS = ("resnet50:graphkit", "resnet50:bare", "resnet50:torch")

#: Each subject with a guess of the GB that its plain case holds. Those that have a target in
#: milliseconds or take long to compile come first. stage1 stands for `scannet` and `uncalibrated`,
#: whose stage2 has the networks and the size of `nyu`'s.
SUBJECTS = {
    "stage2:nyu": 40,
    **dict.fromkeys(RESNETS, 10),
    "stage2:kitti": 48,
    "crf-finetune:voc": 8,
    "deeplab:voc": 8,
    "odometry:kitti-camera": 18,
    "odometry:kitti-lidar": 14,
    "stage1:nyu": 14,
    "stage1:scannet": 16,
    "stage1:uncalibrated": 14,
    "rpn:kitti": 10,
}
#: What a brief rehearsal takes.
BRIEF = ("rpn:kitti", IMPORTED, BARE)

_UNKNOWN_GB = 48
_MIXED_SHARE = 0.6  # activations are half the size, and XLA keeps fewer


@dataclass(frozen=True)
class Case:
    """One measurement. `subject` is "STAGE:PRESET" or one of `RESNETS`.

    `mixed` means `--xla --precision mixed`, and for PyTorch autocast to bfloat16.
    """

    subject: str
    mixed: bool

    def __str__(self) -> str:
        return f"{self.subject}, {'mixed' if self.mixed else 'plain'}"

    @property
    def gigabytes(self) -> float:
        return SUBJECTS.get(self.subject, _UNKNOWN_GB) * (_MIXED_SHARE if self.mixed else 1)


@dataclass(frozen=True)
class Figures:
    """What a case measured. None stands for a figure that this case or device cannot give."""

    #: The examples in one step, which is one update.
    examples: int
    seconds: float
    #: Shares of the time, from 0 to 1.
    input_wait: float | None
    busy: float | None
    #: The most that the process's tensors took on the GPU, once it was warm.
    peak_bytes: int | None


def cases_of(subjects: list[str]) -> list[Case]:
    """Return both cases of each subject, except that a TensorFlow 1 loop has no mixed precision."""
    every = (Case(subject, mixed) for subject in subjects for mixed in (True, False))
    return [case for case in every if case != Case(BARE, True)]
