"""One module per kind of recorded data. None imports TensorFlow."""
