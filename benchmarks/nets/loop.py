"""`loop.py NET DATA.npz BATCH`: a TensorFlow 1 training loop that steps once per line of input.

After each step it prints the step's seconds and the process's peak memory in bytes.
"""

import inspect
import resource
import sys
import time

import models
import numpy as np
import tensorflow as tf

net, batch = getattr(models, sys.argv[1]), int(sys.argv[3])
arrays = [np.load(sys.argv[2])[name][:batch] for name in ("x", "y")]
inputs = [tf.placeholder(array.dtype, (None, *array.shape[1:])) for array in arrays]
mode = {"is_training": True} if "is_training" in inspect.signature(net).parameters else {}
fetches = net(*inputs, **mode)
with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    while sys.stdin.readline():
        start = time.perf_counter()
        session.run(fetches, {inputs[0]: arrays[0], inputs[1]: arrays[1]})
        seconds = time.perf_counter() - start
        print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, flush=True)
