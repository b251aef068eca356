"""TensorFlow 1 and its Python, as a user's unchanged files expect them."""
