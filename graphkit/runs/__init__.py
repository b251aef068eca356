"""Run folders: what they hold, and what can be learnt from them without TensorFlow."""
