"""slim's ResNet-50 in PyTorch, with the usual settings for speed but without `torch.compile`.

slim halves the size in a stage's last unit, and torchvision in the next stage's first, which takes
a sixth more arithmetic. This follows slim.
"""

import itertools
import math

import torch
from torch import nn

from benchmarks.gpu import resnet
from benchmarks.gpu.work import Job, Start, Work

_STAGES = ((64, 3, 2), (128, 4, 2), (256, 6, 2), (512, 3, 1))  # width, units, last unit's stride


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            _convolution(inputs, width, 1),
            nn.ReLU(inplace=True),
            _convolution(width, width, 3, stride),
            nn.ReLU(inplace=True),
            _convolution(width, 4 * width, 1),
        )
        if inputs != 4 * width:
            self.shortcut = _convolution(inputs, 4 * width, 1, stride)
        else:
            self.shortcut = nn.MaxPool2d(1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu_(self.residual(x) + self.shortcut(x))


def network() -> nn.Module:
    layers, channels = [_convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)], 64
    for width, units, stride in _STAGES:
        for unit in range(1, units + 1):
            layers.append(_Bottleneck(channels, width, stride if unit == units else 1))
            channels = 4 * width
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, resnet.CLASSES)
    return nn.Sequential(*layers, *head)


def prepare(job: Job) -> Start:
    """Build the network on the host. Plain means TF32, as it does in TensorFlow."""
    device = "cpu" if job.rehearsal else "cuda"
    if not (job.rehearsal or torch.cuda.is_available()):
        raise RuntimeError(f"PyTorch {torch.__version__} is installed, but finds no GPU.")
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")  # convolutions use TF32 by default
    model = network()
    images, labels = map(torch.from_numpy, resnet.batches(job.rehearsal))

    def peak_bytes() -> int:
        peak = torch.cuda.max_memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        return peak

    def start() -> Work:
        model.to(device, memory_format=torch.channels_last)
        optimizer = torch.optim.SGD(
            model.parameters(), resnet.RATE, resnet.MOMENTUM, weight_decay=resnet.WEIGHT_DECAY
        )
        on_host = (t if job.rehearsal else t.pin_memory() for t in (images, labels))
        batches = itertools.cycle(zip(*on_host, strict=True))

        def step() -> None:
            image, label = (t.to(device, non_blocking=True) for t in next(batches))
            optimizer.zero_grad()
            with torch.autocast(device, torch.bfloat16, enabled=job.case.mixed):
                logits = model(image.permute(0, 3, 1, 2).float() / 127.5 - 1)
                loss = nn.functional.cross_entropy(logits, label)
            loss.backward()
            optimizer.step()
            if not math.isfinite(loss.item()):
                raise RuntimeError(f"The loss is {loss.item()}.")

        return Work(step, labels.shape[1], peak_bytes)

    return start
