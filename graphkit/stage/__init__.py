"""The plug-in interface, and finding a stage and its settings. Nothing here imports TensorFlow."""
