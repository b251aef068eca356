"""Whether the packages that the shim builds on are installed. This imports none of them."""

from importlib.util import find_spec

# The packages themselves are named, because on PyPI the name graphkit is another project's.
NEEDS_EXTRA = (
    "needs graphkit's extra tf1. Add it with: "
    "pip install tf-keras==2.22.0 tf-slim==1.1.0 tensorflow-estimator==2.15.0 fissix==24.4.24 "
    "keras-applications==1.0.8 keras-preprocessing==1.1.2"
)


def has_extra() -> bool:
    """Return whether the extra `tf1` is installed."""
    return all(
        map(
            find_spec,
            ["tf_keras", "tf_slim", "fissix", "keras_applications", "keras_preprocessing"],
        )
    )
