"""Importing TensorFlow for a whole program, and switching it to version 1 for good."""

import importlib
import os
import warnings
from contextlib import ExitStack

from graphkit.program.settings import Settings
from graphkit.runtime import collector_paused, has_nvidia_driver, importing_tensorflow


def set_up(settings: Settings, for_good: ExitStack) -> None:
    """Import TensorFlow, and put the changes to it on `for_good`.

    No GPU is opened, as a program may still set `CUDA_VISIBLE_DEVICES` or fork.
    """
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    if settings.xla:
        os.environ["TF_XLA_FLAGS"] = f"--tf_xla_cpu_global_jit {os.environ.get('TF_XLA_FLAGS', '')}"
    # Nobody can act on the news that an unchanged program's API is deprecated.
    warnings.filterwarnings("ignore", r"(?s)`?(tf\.|Model\.|layer\.|keras\.).*(deprecated|removed)")
    warnings.filterwarnings("ignore", "(?s).*deprecated", module=r"(tensorflow|tf_keras|tf_slim)")
    warnings.filterwarnings("ignore", "You are saving your model as an HDF5 file")
    with collector_paused():
        with importing_tensorflow():
            tf = importlib.import_module("tensorflow.compat.v1")
            from graphkit.tf_private import edited_graph_defs, find_devices, silence_deprecations

            if not has_nvidia_driver():
                find_devices()  # here, where its complaint about CUDA is not shown
        from graphkit.program import saved_files, sessions
        from graphkit.program.old_attributes import drop_new_attributes
        from graphkit.tf1_shim.behaviour import tensorflow_1

        silence_deprecations()
        tf.disable_eager_execution()
        # 1.15 multiplied in full float32, and solvers fail with TF32's ten bits.
        tf.config.experimental.enable_tensor_float_32_execution(False)
        for_good.enter_context(tensorflow_1(whole_program=True))
        for_good.enter_context(sessions.adapted(settings))
        for_good.enter_context(edited_graph_defs(drop_new_attributes))
        for_good.enter_context(saved_files.noted())
