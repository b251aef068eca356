"""The two files that Python itself runs. This folder is on a program's `PYTHONPATH`."""
