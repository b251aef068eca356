"""What to tell a user whose old code needs something that is not there."""

import re
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from graphkit.errors import did_you_mean
from graphkit.tf1_shim.missing import Missing, MissingError
from graphkit.tf1_shim.old_python import builtins_for
from graphkit.tf1_shim.source import first_python2_file

_OTHER_OPS = "Replace it with other ops."
#: The packages of 1.15's `tf.contrib` that graphkit lacks in whole or part, each with a remedy.
CONTRIB = {
    **dict.fromkeys(["tensor_forest", "boosted_trees"], "Use the package ydf."),
    **dict.fromkeys(["quantize", "quantization"], "Train without it, and quantise with tf.lite."),
    **dict.fromkeys(["bayesflow", "timeseries"], "Its successor is tensorflow-probability."),
    **dict.fromkeys(["distribute", "all_reduce"], "Use tf.distribute, or graphkit train --towers."),
    "gan": "Write out the losses that the program uses.",
    "model_pruning": "Its successor is tensorflow-model-optimization.",
    "factorization": "Use scikit-learn's GaussianMixture or NMF.",
    "ffmpeg": "Use tf.audio.decode_wav, or the program ffmpeg.",
    "tensorrt": "Export with graphkit export-ckpt --format onnx, which TensorRT reads.",
    "memory_stats": "Use tf.config.experimental.get_memory_info.",
    "integrate": "Use scipy.integrate, or write out the solver's steps.",
    "tfprof": "Use tf.profiler.",
    **dict.fromkeys(
        [
            *("autograph", "batching", "checkpoint", "cloud", "constrained_optimization"),
            *("copy_graph", "deprecated", "feature_column", "grid_rnn"),
            *("input_pipeline", "kernel_methods", "labeled_tensor", "linear_optimizer"),
            *("mixed_precision", "nn", "optimizer_v2", "periodic_resample", "proto", "rate"),
            *("receptive_field", "recurrent", "reduce_slice_ops", "rpc", "solvers", "sparsemax"),
            *("specs", "stat_summarizer", "stateless", "testing", "text"),
        ],
        _OTHER_OPS,
    ),
}
#: Names from before TensorFlow 1.0, with those that 1.15 had for them.
_RENAMED = {
    **{"mul": "multiply", "sub": "subtract", "neg": "negative", "inv": "reciprocal"},
    **{"pack": "stack", "unpack": "unstack", "select": "where", "batch_matmul": "matmul"},
    **{"complex_abs": "abs", "list_diff": "setdiff1d", "concat_v2": "concat"},
    **{f"{kind}_summary": f"summary.{kind}" for kind in ("scalar", "histogram", "image", "audio")},
    **{"merge_summary": "summary.merge", "merge_all_summaries": "summary.merge_all"},
    **{"train.SummaryWriter": "summary.FileWriter", "nn.rnn": "nn.static_rnn"},
    **{
        "nn.bidirectional_rnn": "nn.static_bidirectional_rnn",
        "nn.seq2seq": "contrib.legacy_seq2seq",
    },
    **{"image.per_image_whitening": "image.per_image_standardization"},
    **{"models.rnn": "contrib.rnn"},
}
_PYTHON2_ATTRIBUTES = {"iteritems", "itervalues", "iterkeys", "has_key", "next", "maxint", "izip"}
_PYTHON2_MODULES = {"cPickle", "Queue", "ConfigParser", "StringIO", "cStringIO", "urllib2"}
_AS_PYTHON2 = "If the program is Python 2, run it with: graphkit run --python2"
_DISTRIBUTIONS = {"sklearn": "scikit-learn", "yaml": "pyyaml", "Levenshtein": "levenshtein"}
_INNER_PREFIX = re.compile(r"^(tensorflow\._api\.v2\.compat\.v1|tensorflow)\b")
_NEEDS_NHWC = r"only supports (the )?ND?HWC"
_CHANNELS_FIRST = (
    "On a CPU, graphkit runs channels-first ops in a session's graph, but not in eager code or "
    "in the body of a function. Use channels last there."
)
COMPILED_OPS = (
    "A library of compiled ops works only with the TensorFlow that it was built for. Build it "
    "again with the flags from tf.sysconfig, or replace its ops."
)


def about_name(path: str, known: Iterable[str] = ()) -> str:
    """Return sentences on the dotted `path`, which is missing, with the nearest remedy.

    `known` are the names that its module does have.
    """
    path = _INNER_PREFIX.sub("tf", path)
    first, *rest = path.split(".")
    if first == "tf" and (new := _RENAMED.get(".".join(rest[:2]))):
        return f"{path} is from before TensorFlow 1.0, and 1.15 lacked it too. Use tf.{new}."
    if path.startswith("tf.contrib."):
        return f"graphkit has no {path}. {CONTRIB.get(rest[1], _OTHER_OPS)}"
    if first in ("tf", "keras"):
        version = "TensorFlow 1.15" if first == "tf" else "Keras 2.2"
        near = did_you_mean(rest[-1], known) or " Replace it with what the public API has."
        return f"graphkit's {version} has no {path}.{near}"
    near = did_you_mean(rest[-1], known) or f" Look in {first}'s release notes for its successor."
    return f"Today's {first} has no {path}.{near}"


def about_builtin(name: str) -> str:
    """Return sentences on a built-in name that only Python 2 had."""
    return f"{name} is a name of Python 2. {_AS_PYTHON2}"


def about_package(name: str, python2: bool) -> str:
    """Return sentences on the top-level module `name`, which cannot be found."""
    if name in _PYTHON2_MODULES and not python2:
        return f"{name} is a module of Python 2. {_AS_PYTHON2}"
    # A module's name need not be its package's, and a guess could install a stranger's code.
    package = _DISTRIBUTIONS.get(name, "the package that the program's requirements name for it")
    return f"{name} is not installed. Install {package}; if it is the program's own, use --root."


def missing_name(error: BaseException) -> str:
    """Return sentences on the name of TensorFlow or Keras whose lack raised `error`, or ""."""
    if isinstance(error, MissingError):
        return about_name(error.path)
    if isinstance(error, ImportError) and isinstance(error.__cause__, AttributeError):
        error = error.__cause__
    if isinstance(error, AttributeError) and isinstance(error.obj, ModuleType | Missing):
        path = f"{error.obj.__name__}.{error.name}"
        if path.startswith(("tf.", "tensorflow.", "keras.")):
            return about_name(path, [name for name in dir(error.obj) if name[0] != "_"])
    return ""


def remedy(error: BaseException, python2: bool) -> str:
    """Return what is missing and what to do, for an exception of an old program, or "" if unknown.

    `python2` says whether the program already runs as Python 2.
    """
    if advice := missing_name(error):
        return advice
    # From a py_func or a pool's worker, only the text of an error comes back.
    if quoted := re.search(r"([\w.]+) is gone, and graphkit has no stand-in", str(error)):
        return about_name(quoted[1])
    if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
        return about_package(error.name, python2)
    if type(error).__name__ == "NotFoundError" and re.search(r"\.so\b", str(error)):
        return COMPILED_OPS
    if type(error).__module__.startswith("tensorflow") and re.search(_NEEDS_NHWC, str(error)):
        return _CHANNELS_FIRST
    return "" if python2 or not _smells_of_python2(error) else _AS_PYTHON2


def _smells_of_python2(error: BaseException) -> bool:
    """Return whether `error` is one that Python 2 code typically raises in Python 3."""
    if isinstance(error, NameError):
        return error.name in builtins_for(python2=True)
    if isinstance(error, AttributeError):
        return error.name in _PYTHON2_ATTRIBUTES
    lazy = r"'(map|filter|zip|range|dict_keys|dict_values|dict_items)'|'float' object cannot be int"
    is_type_error = isinstance(error, TypeError) and bool(re.search(lazy, str(error)))
    if isinstance(error, SyntaxError) and error.filename:
        return first_python2_file([Path(error.filename)]) is not None
    return is_type_error
