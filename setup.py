"""Packaging. The sibling folders install under one import name, clear of a user's `cli.py`."""

import re
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
FOLDERS = {
    "graphkit": "graphkit",
    "graphkit.stages": "stages",
    "graphkit.cli": "cli",
    "graphkit.configs": "configs",
}
VERSION = re.findall(r'__version__ = "(.+)"', (ROOT / "graphkit/__init__.py").read_text("utf-8"))[0]
ONNX = ["tf2onnx>=1.17", "onnx", "onnxruntime"]
# Exact, because these are used through private modules, and the last two have to be patched.
TF1 = [
    "tf-keras==2.22.0",
    "tf-slim==1.1.0",
    "tensorflow-estimator==2.15.0",
    "fissix==24.4.24",
    "keras-applications==1.0.8",
    "keras-preprocessing==1.1.2",
]
HTML = ["pygraphviz>=2"]  # its wheels include Graphviz, which lays out `inspect-graph --html`
TFLITE = ["ai-edge-litert>=2"]
HUB = ["huggingface_hub", "safetensors"]
VIDEO = ["av>=18.1"]
SUPERPIXELS = ["scikit-image"]
TOOLS = ["ruff", "mypy", "import-linter>=2.18", "types-PyYAML", "build"]
TESTS = ["pytest", "pytest-xdist", "hypothesis", "evo", "playwright", "pandas", "trimesh"]

setup(
    name="graphkit",
    version=VERSION,
    description="Train, inspect and ship TensorFlow-1-era vision models on current TensorFlow",
    long_description=(ROOT / "README.md").read_text("utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    package_dir=FOLDERS,
    packages=[
        *FOLDERS,
        *(f"{name}.{sub}" for name, folder in FOLDERS.items() for sub in find_packages(folder)),
    ],
    package_data={
        "graphkit": ["py.typed"],
        "graphkit.configs": ["*/*.yaml", "*/*.npz"],
        "": ["*.html", "*.css", "*.js", "*.txt"],
    },
    install_requires=[
        "tensorflow>=2.22,<2.23",
        "numpy>=2",
        "click>=8.2",
        "pyyaml>=6",
        "rich>=13",
        "h5py>=3.11",
        "pydantic>=2.7",
        "pillow>=11.3",
        "tifffile>=2024.8",  # reads the TIFFs of several bands that Pillow lacks
        "scipy>=1.13",
        "matplotlib>=3.9",
        "webencodings>=0.5",  # decodes text by its BOM
        "google-crc32c>=1.6",
        "opencv-python-headless>=4.11",
        "threadpoolctl>=3.5",
        "pycocotools>=2.0.10",
        "pycolmap>=4.2; platform_machine != 'aarch64'",  # it has no wheel for ARM Linux
        "jinja2>=3.1",
        "psutil>=6",
        "platformdirs>=4",
        "filelock>=4",  # for leases, on file systems without locks
        "packaging",
        "flatbuffers",
        "grpcio",
        "protobuf",
        "typing-extensions>=4.12",
    ],
    extras_require={
        "cuda": ["tensorflow[and-cuda]>=2.22,<2.23"],
        "html": HTML,
        "onnx": ONNX,
        "tflite": TFLITE,
        "tensorboard": ["tensorboard"],
        "tf1": TF1,
        "hub": HUB,
        "superpixels": SUPERPIXELS,
        "video": VIDEO,
        "bench": ["tensorpack==0.11", "jax", *HTML, *ONNX, *TFLITE, *TF1, *VIDEO],
        "dev": [*TOOLS, *TESTS, *HTML, *ONNX, *TFLITE, *TF1, *HUB, *SUPERPIXELS, *VIDEO],
    },
    entry_points={"console_scripts": ["graphkit = graphkit.cli.main:main"]},
)
