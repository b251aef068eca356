"""The stage that a user's own TensorFlow 1 model becomes, from its source or from a saved graph."""
