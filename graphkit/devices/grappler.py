"""Which of TensorFlow's graph optimisations a session runs."""

import tensorflow.compat.v1 as tf


def choose_passes(
    config: tf.ConfigProto, on_gpu: bool, deterministic: bool, low_memory: bool
) -> None:
    """Switch off the passes in `config` that would cost more than they gain."""
    # Grappler has done the work of this older pass, which would keep every initial value.
    config.graph_options.optimizer_options.opt_level = tf.OptimizerOptions.L0
    passes = config.graph_options.rewrite_options
    if deterministic:  # this pass would merge the ordered sums of `tower/sums.py`
        passes.arithmetic_optimization = passes.OFF
    if not on_gpu:
        # On a CPU these passes, and a second round of the rest, only delay the first step.
        passes.meta_optimizer_iterations = passes.ONE
        passes.memory_optimization = passes.NO_MEM_OPT
        passes.arithmetic_optimization = passes.shape_optimization = passes.OFF
        passes.loop_optimization = passes.layout_optimizer = passes.OFF
        passes.disable_tfg_optimizer = True
        if low_memory:  # folding would keep the slots' initial values in memory
            passes.constant_folding = passes.OFF
