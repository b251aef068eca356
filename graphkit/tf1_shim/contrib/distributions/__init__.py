"""`tf.contrib.distributions`: `tf.distributions`, and the most used of the rest."""

import tensorflow.compat.v1 as tf
from tensorflow.python.ops.distributions import normal as univariate_normal, util

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.contrib.distributions import combined, normal, one_hot, scalar, statistics
from graphkit.tf1_shim.overlay import Overlay

_NAMES = {
    combined: "Independent Mixture MixtureSameFamily",
    normal: "MultivariateNormalDiag MultivariateNormalDiagWithSoftplusScale "
    "MultivariateNormalFullCovariance MultivariateNormalTriL",
    one_hot: "ExpRelaxedOneHotCategorical OneHotCategorical RelaxedOneHotCategorical",
    scalar: "Logistic Poisson RelaxedBernoulli",
    statistics: "percentile",
    univariate_normal: "NormalWithSoftplusScale",
    util: "fill_triangular fill_triangular_inverse matrix_diag_transform "
    "reduce_weighted_logsumexp softplus_inverse tridiag",
}


def stand_in() -> Overlay:
    found = {name: getattr(home, name) for home, names in _NAMES.items() for name in names.split()}
    return package("distributions", tf.distributions, **found)
