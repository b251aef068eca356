"""`tf.contrib.factorization`: k-means, which moved into TensorFlow."""

from tensorflow.python.ops import clustering_ops

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.estimators import estimator_api
from graphkit.tf1_shim.overlay import Overlay


def stand_in() -> Overlay:
    return package(
        "factorization",
        clustering_ops,
        KMeansClustering=estimator_api().experimental.KMeans,
        inner=["python.ops.clustering_ops"],
    )
