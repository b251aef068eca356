"""Examples, their order and their loading. Nothing here imports TensorFlow or knows a stage."""
