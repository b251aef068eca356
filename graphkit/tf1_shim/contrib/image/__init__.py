"""`tf.contrib.image`."""

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.contrib.image import components, transforms, warps
from graphkit.tf1_shim.overlay import Overlay

_NAMES = {
    components: "connected_components",
    transforms: "angles_to_projective_transforms compose_transforms flat_transforms_to_matrices "
    "matrices_to_flat_transforms rotate transform translate translations_to_projective_transforms",
    warps: "dense_image_warp interpolate_spline sparse_image_warp",
}


def stand_in() -> Overlay:
    found = {name: getattr(home, name) for home, names in _NAMES.items() for name in names.split()}
    return package("image", inner=["python.ops.image_ops"], **found)
