"""Other programs' weights: ImageNet ResNets in safetensors, and a Keras CRF layer's .h5 file."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import h5py
import numpy as np

from graphkit import Arrays, InputError, warn
from graphkit.stages.deeplab.encoders import ENCODERS

_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w.-]+))?")
#: A hub's main branch can change, and a run from the same name should start from the same weights.
_REVISIONS = {
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet34.a1_in1k": "0e8757122c4c09b15fb9300c0fd09b3fe89e28bf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
}
_HUB_EXTRA = "pip install huggingface_hub safetensors"
_BATCH_NORM_NAMES = {
    "weight": "gamma",
    "bias": "beta",
    "running_mean": "moving_mean",
    "running_var": "moving_variance",
}
_KERAS_COMPATIBILITY = "crfrnn/compatibility_matrix"
_COMPATIBILITY = "crfrnn/compatibility_matrix_weights"


def find_safetensors(source: str) -> Path | None:
    """Return the safetensors file that `source` names, or None if it names something else.

    `source` is a file, a folder with model.safetensors, or a ResNet on Hugging Face as NAME or
    NAME@REVISION, which is downloaded.
    """
    path = Path(source)
    if path.suffix.lower() == ".safetensors":
        return path
    if (path / "model.safetensors").is_file():
        return path / "model.safetensors"
    # `runs/deeplab` has the form of a hub name too; a mistyped one must not go to the network.
    named = _HUB_NAME.fullmatch(source)
    if not named or path.parent.exists() or "resnet" not in source.lower():
        return None
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise InputError(f"Downloading {source} needs an extra: {_HUB_EXTRA}.") from None
    revision = named[2] or _REVISIONS.get(named[1])
    try:
        file = Path(hf_hub_download(named[1], "model.safetensors", revision=revision))
    except Exception as error:  # the hub's errors have no common base across its versions
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise InputError(
            f"Cannot download {source} from Hugging Face: {reason} Check the name and the "
            "connection, or fetch its model.safetensors elsewhere and give that to --init-from."
        ) from None
    if not revision:  # the cache keeps each file in a folder that is named after its commit
        warn(f"{source} may change. These weights are {source}@{file.parent.name}.")
    return file


def read_safetensors(path: Path) -> Arrays:
    """Read a safetensors file into arrays by name, or raise InputError."""
    try:
        from safetensors import SafetensorError
        from safetensors.numpy import load_file
    except ImportError:
        raise InputError(f"Reading {path} needs an extra: {_HUB_EXTRA}.") from None
    try:
        return load_file(path)
    except (OSError, SafetensorError, TypeError) as error:
        raise InputError(f"Cannot read {path} as safetensors ({error}). Fetch it again.") from None


def encoder_weights(tensors: Arrays, encoder: str, source: str) -> Arrays:
    """Convert a timm or torchvision ResNet to our variable names and layout, without its head.

    `tensors` has PyTorch's names, such as `layer1.0.conv1.weight`, which becomes
    `encoder/layer1/0/conv1/weights`, float32 [height, width, in, out]. Raise InputError, naming
    `source`, unless `tensors` fit `encoder`, a key of `ENCODERS`.
    """
    found = _which_encoder(tensors)
    if found is None:
        raise InputError(
            f"{source} is not a plain ResNet-18, -34, -50 or -101 with timm's or torchvision's "
            "names. Try timm/resnet50.a1_in1k."
        )
    if found != encoder:
        raise InputError(
            f"{source} holds a {found}, but model.encoder is {encoder}. "
            f"Add --set model.encoder={found}."
        )
    weights = {}
    for name, value in tensors.items():
        *layer, leaf = name.split(".")
        scope = "/".join(["encoder", *layer])
        if value.ndim == 4:
            weights[f"{scope}/weights"] = value.transpose(2, 3, 1, 0).astype(np.float32)
        elif leaf in _BATCH_NORM_NAMES and layer != ["fc"]:
            weights[f"{scope}/{_BATCH_NORM_NAMES[leaf]}"] = value.astype(np.float32)
    return weights


def _which_encoder(tensors: Arrays) -> str | None:
    """Return the key in `ENCODERS` of the timm-style ResNet that `tensors` fit, or None.

    `tensors` has PyTorch's names, such as `layer1.0.conv1.weight`, and its kernel layout.
    """
    shapes = {name: value.shape for name, value in tensors.items()}
    units = tuple(
        sum(bool(re.fullmatch(rf"layer{block}\.\d+\.conv1\.weight", name)) for name in shapes)
        for block in (1, 2, 3, 4)
    )
    for name, encoder in ENCODERS.items():
        width = encoder.widths[0]
        if (
            encoder.origin == "timm"
            and encoder.units == units
            and encoder.bottleneck == ("layer1.0.conv3.weight" in shapes)
            and shapes.get("conv1.weight") == (width, 3, 7, 7)
            and shapes.get("layer1.0.conv2.weight") == (width, width, 3, 3)
        ):
            return name
    return None


def read_keras_crf(path: Path, classes: int, terms: int) -> Arrays:
    """Read the layer `crfrnn` of a Keras 2 .h5 file into arrays under our variable names.

    `classes` is the number of classes, which the stored weights' shapes must match, and `terms` is
    the CRF's number of superpixel terms. The result has the CRF's spatial, bilateral and
    compatibility matrices [classes, classes] and any superpixel weights, under names such as
    `crfrnn/spatial_ker_weights`.

    Like Keras, this matches weights by order and not by name. A plain CRF's file also suits the
    other kinds, whose further weights are then left to their initialisers.
    """
    try:
        with h5py.File(path, "r", locking=False) as file:
            layer = file.get("model_weights", file)["crfrnn"]
            stored = [layer[name] for name in layer.attrs["weight_names"]]
            if any(own.file != file or own.external or own.is_virtual for own in stored):
                raise InputError(f"{path} takes weights from another file, which is refused.")
            shapes = [own.shape for own in stored]
            # No weight of this CRF is larger, so a header that claims more is not worth loading.
            values = [
                np.asarray(o, np.float32) for o in stored if o.size <= max(classes, terms) ** 2
            ]
    except OSError as error:
        raise InputError(f"Cannot read {path} as an .h5 file ({error}). Check the path.") from None
    except KeyError:
        raise InputError(f"{path} has no Keras layer 'crfrnn'. Is it the right file?") from None
    square = (classes, classes)
    wanted: dict[str, tuple[int, ...]] = {
        "crfrnn/spatial_ker_weights": square,
        "crfrnn/bilateral_ker_weights": square,
    }
    if terms and len(shapes) > 3:
        prefix = "crfrnn/superpixel" if terms == 1 else "crfrnn/complex_rel"
        wanted[f"{prefix}_low_weights"] = (classes,) if terms == 1 else (terms, classes)
        wanted[f"{prefix}_high_weight"] = (terms,)
    wanted[_COMPATIBILITY] = square
    if shapes != list(wanted.values()):
        raise InputError(
            f"{path} holds CRF weights of shapes {shapes}, but this CRF has "
            f"{list(wanted.values())}. Match model.classes and crf.kind to the file."
        )
    return dict(zip(wanted, values, strict=True))


class WithCompatibilityAlias(Mapping[str, np.ndarray]):
    """A view of `weights` that gives crfasrnn_keras's compatibility matrix our name for it."""

    def __init__(self, weights: Arrays) -> None:
        self._weights = weights
        self._names = {_COMPATIBILITY if n == _KERAS_COMPATIBILITY else n: n for n in weights}

    def __getitem__(self, name: str) -> np.ndarray:
        return self._weights[self._names[name]]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
