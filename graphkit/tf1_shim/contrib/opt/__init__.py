"""`tf.contrib.opt`."""

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.contrib.opt import adam, averaging, decay, external
from graphkit.tf1_shim.overlay import Overlay

_NAMES = {
    adam: "AdaMaxOptimizer LazyAdamOptimizer NadamOptimizer",
    averaging: "MovingAverageOptimizer",
    decay: "AdamWOptimizer DecoupledWeightDecayExtension LARSOptimizer MomentumWOptimizer "
    "extend_with_decoupled_weight_decay",
    external: "ScipyOptimizerInterface",
}
_MODULES = (
    "adamax external_optimizer lars_optimizer lazy_adam_optimizer moving_average_optimizer "
    "nadam_optimizer weight_decay_optimizers"
)


def stand_in() -> Overlay:
    found = {name: getattr(home, name) for home, names in _NAMES.items() for name in names.split()}
    return package("opt", inner=[f"python.training.{name}" for name in _MODULES.split()], **found)
