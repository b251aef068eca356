"""The residual encoders on offer: their shapes, conventions and variable names."""

from dataclasses import dataclass
from typing import Literal

#: The originals' mean colour, as RGB on the 0-255 scale.
MEAN_COLOUR = (122.67891434, 116.66876762, 104.00698793)
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

EncoderName = Literal[
    "deeplab",
    "res101",
    "res50",
    "timm-resnet18",
    "timm-resnet34",
    "timm-resnet50",
    "timm-resnet101",
    "small",
]
Scopes = tuple[str, str]  # the variable scopes of a convolution and of its batch norm


@dataclass(frozen=True)
class Encoder:
    """The architecture of a ResNet with a stem and four blocks of `units` residual units each.

    `origin` names the conventions. `caffe` and `slim` differ only in variable names: both take BGR
    minus the mean colour, use SAME padding, and stride a unit's first 1x1 convolution. `timm` takes
    standardised RGB, pads symmetrically, and strides the 3x3 convolution.
    """

    origin: Literal["caffe", "slim", "timm"]
    units: tuple[int, int, int, int]
    bottleneck: bool = True
    widths: tuple[int, int, int, int] = (64, 128, 256, 512)  # of the 3x3 convolutions

    @property
    def epsilon(self) -> float:
        """The epsilon of batch norm."""
        return 1e-5 if self.origin == "timm" else 1e-3

    @property
    def head_prefix(self) -> str:
        """The prefix of the names of all the ASPP head's variables."""
        return "fc1_voc12_c" if self.origin == "caffe" else "decoder/aspp/conv"

    def head_scope(self, branch: int) -> str:
        """Return the variable scope of an ASPP branch, counted from 0."""
        return f"{self.head_prefix}{branch + (self.origin != 'caffe')}"

    def stem_scopes(self) -> Scopes:
        """Return the variable scopes of the first convolution and of its batch norm."""
        if self.origin == "caffe":
            return "conv1", "bn_conv1"
        if self.origin == "slim":
            return self._slim_scopes("conv1")
        return "encoder/conv1", "encoder/bn1"

    def unit_scopes(self, block: int, unit: int, convolution: int | None) -> Scopes:
        """Return the variable scopes of a convolution in a residual unit and of its batch norm.

        `block` and `unit` count from 0. `convolution` counts from 1, and None is the shortcut.
        """
        if self.origin == "caffe":
            numbered = unit > 0 and self.units[block] > 3
            letter = f"b{unit}" if numbered else "abc"[unit]
            branch = f"2{'abc'[convolution - 1]}" if convolution else "1"
            name = f"{block + 2}{letter}_branch{branch}"
            return f"res{name}", f"bn{name}"
        if self.origin == "slim":
            leaf = f"conv{convolution}" if convolution else "shortcut"
            return self._slim_scopes(f"block{block + 1}/unit_{unit + 1}/bottleneck_v1/{leaf}")
        scope = f"encoder/layer{block + 1}/{unit}"
        if convolution:
            return f"{scope}/conv{convolution}", f"{scope}/bn{convolution}"
        return f"{scope}/downsample/0", f"{scope}/downsample/1"

    def _slim_scopes(self, layer: str) -> Scopes:
        """Return TF-Slim's scopes for the convolution `layer` and for its batch norm."""
        scope = f"resnet_v1_{3 * sum(self.units) + 2}/{layer}"
        return scope, f"{scope}/BatchNorm"


ENCODERS: dict[str, Encoder] = {
    "deeplab": Encoder("caffe", (3, 4, 23, 3)),
    "res101": Encoder("slim", (3, 4, 23, 3)),
    "res50": Encoder("slim", (3, 4, 6, 3)),
    "timm-resnet18": Encoder("timm", (2, 2, 2, 2), bottleneck=False),
    "timm-resnet34": Encoder("timm", (3, 4, 6, 3), bottleneck=False),
    "timm-resnet50": Encoder("timm", (3, 4, 6, 3)),
    "timm-resnet101": Encoder("timm", (3, 4, 23, 3)),
    "small": Encoder("timm", (1, 1, 1, 1), bottleneck=False, widths=(16, 32, 32, 48)),
}
