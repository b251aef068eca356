"""Switching on all that this package changes in tf-keras."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from graphkit.tf1_shim.old_keras.arguments import keras_1_arguments
from graphkit.tf1_shim.old_keras.backend import one_session
from graphkit.tf1_shim.old_keras.before_2_2 import masks_before_2_2
from graphkit.tf1_shim.old_keras.compiling import compiling
from graphkit.tf1_shim.old_keras.cudnn import cudnn_layers_on_a_cpu
from graphkit.tf1_shim.old_keras.custom_layers import custom_layers
from graphkit.tf1_shim.old_keras.loops import loops
from graphkit.tf1_shim.old_keras.networks import networks
from graphkit.tf1_shim.old_keras.saving import hdf5_files
from graphkit.tf1_shim.old_keras.seeds import seeds_from_numpy
from graphkit.tf1_shim.old_keras.tf_keras_habits import tf_keras_1_15
from graphkit.tf1_shim.old_keras.utils import lost_methods


@contextmanager
def old_keras(whole_program: bool) -> Iterator[None]:
    """Within the block, old layers can be built. A `whole_program` can also train and save them.

    A traced function's model is trained by graphkit, which reads tf-keras's own `compile`.
    """
    parts = [keras_1_arguments, custom_layers, cudnn_layers_on_a_cpu, lost_methods]
    if whole_program:
        parts += [one_session, seeds_from_numpy, networks, compiling, loops, hdf5_files]
        parts += [masks_before_2_2, tf_keras_1_15]
    with ExitStack() as stack:
        for part in parts:
            stack.enter_context(part())
        yield
