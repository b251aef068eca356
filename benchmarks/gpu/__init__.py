"""`python -m benchmarks.gpu`: the published presets and an imported ResNet-50, timed on a GPU."""
