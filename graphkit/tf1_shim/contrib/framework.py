"""`tf.contrib.framework`, from tf-slim and TensorFlow."""

import tensorflow.compat.v1 as tf
from tensorflow.python.framework import smart_cond
from tensorflow.python.util import nest
from tf_slim.ops import arg_scope, variables

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay


def stand_in() -> Overlay:
    return package(
        "framework",
        arg_scope,
        variables,
        nest=nest,
        smart_cond=smart_cond.smart_cond,
        is_tensor=tf.is_tensor,
        sort=tf.sort,
        argsort=tf.argsort,
        list_variables=tf.train.list_variables,
        load_variable=tf.train.load_variable,
        init_from_checkpoint=tf.train.init_from_checkpoint,
        inner=["python.ops.variables"],
    )
