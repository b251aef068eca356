"""The rules for each kind of device, in their order."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache

import tensorflow.compat.v1 as tf

from graphkit.kernels import forms, gradients, heap, layouts, memory
from graphkit.kernels.convolution import ALL, OF_FILTER, OF_INPUT, Convolution, Inputs
from graphkit.kernels.substitution import Rewriter, Rule, rebuilt
from graphkit.tf_private import is_deterministic
from graphkit.tower.sums import order_matters, ordered_sum

_FILTER_2D, _FILTER_3D, _ = OF_FILTER
_INPUT_2D, _INPUT_3D, _ = OF_INPUT
_GRADIENTS = (*OF_INPUT, *OF_FILTER)
_GRADIENTS_2D = [kind for kind in _GRADIENTS if "3D" not in kind]


def _rule(
    build: Callable[[Convolution, Inputs], tf.Tensor],
    types: Collection[str],
    applies: Callable[[Convolution], bool],
    name: str = "",
    for_speed: bool = True,
) -> Rule:
    """Return the rule that `build(convolution, inputs)` computes an op of a convolution."""
    return Rule(
        name or build.__name__,
        types,
        lambda op: not _is_channels_first(op) and applies(Convolution(op)),
        lambda op, inputs: build(Convolution(op), inputs),
        for_speed,
    )


def _form(
    form: Callable[[Convolution, tf.Tensor, tf.Tensor], tf.Tensor],
    types: Collection[str],
    applies: Callable[[Convolution], bool],
) -> Rule:
    """Return the rule that one of the `forms` computes a convolution, and so its gradients."""
    return _rule(
        lambda conv, inputs: conv.derived_from(form, inputs), types, applies, form.__name__
    )


def _is_channels_first(op: tf.Operation) -> bool:
    return layouts.is_channels_first(op.type, op.node_def.attr)


def _channels_last(op: tf.Operation, inputs: Inputs) -> tf.Tensor:
    def build(given: Inputs, changed: layouts.Attributes) -> tf.Tensor:
        result, shape = rebuilt(op, given, changed), op.outputs[0].shape
        if op.type in OF_INPUT and shape.rank:  # which the later rules read
            batch, channels, *sides = shape.as_list()
            result.set_shape([batch, *sides, channels])
        return result

    return layouts.with_channels_last(op.type, inputs, op.node_def.attr, build)


def _in_order(applies: Callable[[], bool]) -> Rule:
    return Rule(
        "in_order",
        ["AddN"],
        lambda op: applies() and order_matters(op.type, op.inputs),
        lambda op, inputs: ordered_sum(inputs),
    )


CPU_RULES = (
    Rule("channels_last", layouts.OPS, _is_channels_first, _channels_last),
    _in_order(lambda: True),
    Rule("unfolded", ["Fill"], memory.fills_large_variable, memory.unfolded),
    _rule(heap.subsampled, heap.FILTER_GRADIENTS, heap.may_overrun, for_speed=False),
    _form(forms.by_space_to_batch, ALL, forms.is_dilated),
    _form(forms.as_product, ALL, forms.is_pointwise),
    _form(forms.by_patches, ALL, forms.kernel_outweighs),
    _form(forms.cropped, ALL, forms.strides_past_the_end),
    _form(forms.as_volume, ["Conv2D"], forms.may_be_one_image),
    _rule(gradients.by_depth, [_FILTER_3D], lambda conv: conv.is_ordinary),
    _rule(gradients.by_flipped_kernel, [_INPUT_3D], gradients.is_plain_with_avx2),
    _form(
        forms.group_by_group,
        _GRADIENTS_2D,
        lambda c: forms.is_grouped(c) and forms.lacks_quick_gradient(c),
    ),
    replace(_form(forms.without_onednn, _GRADIENTS_2D, forms.lacks_quick_gradient), is_last=True),
    _form(forms.padded_first, _GRADIENTS, forms.pads_slowly),
    _rule(gradients.as_one_product, [_FILTER_2D], gradients.is_wide),
    _rule(gradients.tap_by_tap, [_FILTER_2D], gradients.has_long_rows),
)
GPU_RULES = (_in_order(is_deterministic),)


def is_gpu(device: str, by_default: bool = False) -> bool:
    """Return whether `device` names a GPU, or else `by_default` if it names no kind of device."""
    kind = tf.DeviceSpec.from_string(device).device_type
    return by_default if kind is None else kind == "GPU"


class Rewriters:
    """The rules for each device. `is_on_gpu(device)` tells the kinds apart, and "" is the default.

    The rules in `first` apply on both kinds, before any other.
    """

    def __init__(self, is_on_gpu: Callable[[str], bool], first: Sequence[Rule] = ()) -> None:
        on_gpu, on_cpu = Rewriter([*first, *GPU_RULES]), Rewriter([*first, *CPU_RULES])
        self.is_on_gpu = is_on_gpu
        self.of = cache(lambda device: on_gpu if is_on_gpu(device) else on_cpu)
