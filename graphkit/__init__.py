"""Tower-graph training for TensorFlow-1-era vision models."""

from pathlib import Path

__version__ = "0.1.0"

# In a checkout, `stages`, `cli` and `configs` lie beside this package instead of inside it.
_checkout = Path(__file__).resolve().parent.parent
if (_checkout / "setup.py").is_file() and (_checkout / "stages").is_dir():
    __path__.append(str(_checkout))
