"""`tf.contrib.cudnn_rnn`, without cuDNN."""

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.contrib.cudnn_rnn import cells, layers, parameters
from graphkit.tf1_shim.overlay import Overlay

_CONSTANTS = {
    "CUDNN_RNN_UNIDIRECTION": "unidirectional",
    "CUDNN_RNN_BIDIRECTION": "bidirectional",
    "CUDNN_INPUT_LINEAR_MODE": "linear_input",
    "CUDNN_INPUT_SKIP_MODE": "skip_input",
    "CUDNN_INPUT_AUTO_MODE": "auto_select",
    **{f"CUDNN_{mode.upper()}": mode for mode in parameters.GATES},
    **{f"CUDNN_{mode.upper()}_PARAMS_PER_LAYER": 2 * n for mode, n in parameters.GATES.items()},
}


def stand_in() -> Overlay:
    classes = {
        name: value
        for module in (cells, layers, parameters)
        for name, value in vars(module).items()
        if name.startswith("Cudnn")
    }
    inner = ["python.layers.cudnn_rnn", "python.ops.cudnn_rnn_ops"]
    return package("cudnn_rnn", inner=inner, **classes, **_CONSTANTS)
