"""scikit-learn up to 0.22: names that have only moved.

The old `KFold` and its relatives are left out, since today's take other arguments.
"""

from typing import Any

import numpy as np

from graphkit.tf1_shim.old_libraries.views import Changes, Moved, moved


def linear_assignment(X: Any) -> np.ndarray:
    """Return [N, 2]: the rows and columns of the matching with the least total cost."""
    from scipy.optimize import linear_sum_assignment

    return np.column_stack(linear_sum_assignment(np.atleast_2d(X)))


def _gone(names: dict[str, Any]) -> Changes:
    return Changes(names, is_gone=True)


MODULES = {
    "sklearn": Changes(),
    "sklearn.cross_validation": _gone(moved("sklearn.model_selection", "train_test_split")),
    "sklearn.grid_search": _gone(
        moved("sklearn.model_selection", "ParameterGrid ParameterSampler")
    ),
    "sklearn.externals": Changes({"joblib": Moved("joblib"), "six": Moved("six")}),
    "sklearn.utils": Changes(),
    "sklearn.utils.linear_assignment_": _gone({"linear_assignment": linear_assignment}),
    "sklearn.datasets": Changes({"samples_generator": Moved("sklearn.datasets")}),
    "sklearn.metrics": Changes(
        {
            "classification": Moved("sklearn.metrics"),
            "ranking": Moved("sklearn.metrics"),
            "calinski_harabaz_score": Moved("sklearn.metrics:calinski_harabasz_score"),
        }
    ),
}
