"""`tf.contrib.rnn`. The basic cells are tf-keras's, the same as in `tf.nn.rnn_cell`."""

import tensorflow.compat.v1 as tf
from tensorflow.python.ops import rnn as loops
from tf_keras.api._v1.keras.__internal__.legacy import rnn_cell
from tf_keras.src.layers.rnn.legacy_cells import LayerRNNCell

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.contrib.rnn import blocks, lstms, others, phased, sequences, wrappers
from graphkit.tf1_shim.overlay import Overlay

_NAMES = {
    blocks: "GRUBlockCell GRUBlockCellV2 LSTMBlockCell LSTMBlockFusedCell",
    lstms: "Conv1DLSTMCell Conv2DLSTMCell Conv3DLSTMCell ConvLSTMCell "
    "CoupledInputForgetGateLSTMCell GLSTMCell LayerNormBasicLSTMCell",
    others: "IndRNNCell IndyGRUCell IndyLSTMCell IntersectionRNNCell NASCell SRUCell UGRNNCell",
    phased: "PhasedLSTMCell",
    sequences: "FusedRNNCell FusedRNNCellAdaptor TimeReversedFusedRNN "
    "stack_bidirectional_dynamic_rnn stack_bidirectional_rnn",
    wrappers: "AttentionCellWrapper EmbeddingWrapper HighwayWrapper InputProjectionWrapper "
    "OutputProjectionWrapper _Linear _linear",
    tf.nn: "static_bidirectional_rnn static_rnn static_state_saving_rnn",
}
#: `core_rnn` and `core_rnn_cell_impl` are from TensorFlow 1.0 and 1.1.
_MODULES = "core_rnn core_rnn_cell core_rnn_cell_impl fused_rnn_cell gru_ops lstm_ops rnn rnn_cell"


def stand_in() -> Overlay:
    return package(
        "rnn",
        rnn_cell,
        inner=[f"python.ops.{module}" for module in _MODULES.split()],
        LayerRNNCell=LayerRNNCell,
        best_effort_input_batch_size=loops._best_effort_input_batch_size,
        transpose_batch_time=loops._transpose_batch_time,
        **{name: getattr(home, name) for home, names in _NAMES.items() for name in names.split()},
    )
