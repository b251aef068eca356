"""`graphkit run` puts an unchanged TensorFlow 1 program on the GPU."""

import re
import shutil

import pytest

from support.gpu_work import is_rehearsal
from support.imported import EXAMPLE
from support.programs import run_program, write_files

#: Runs the example, and says where its first training step's arithmetic ran.
WATCHER = """
import re
import tensorflow as tf
import train

run, said = tf.Session.run, []

def watched(session, fetches, feed_dict=None):
    if said or not feed_dict:
        return run(session, fetches, feed_dict)
    metadata = tf.RunMetadata()
    values = run(session, fetches, feed_dict, tf.RunOptions(output_partition_graphs=True), metadata)
    for graph in metadata.partition_graphs:
        said.extend(node for node in graph.node if re.search("Conv[23]D|_XlaRun", node.op))
    for node in said:
        print("ran", node.op, "on", node.device.split(":")[-2])
    return values

tf.Session.run = watched
tf.app.run(train.main)
"""


@pytest.mark.parametrize(
    "flags", [[], ["--xla", "--precision", "mixed"]], ids=["plain", "xla and mixed"]
)
def test_the_example_program_learns(tmp_path, flags):
    shutil.copy(EXAMPLE.with_name("tf1_program") / "train.py", tmp_path)
    write_files(tmp_path, {"watch.py": WATCHER})
    printed = run_program(tmp_path, *flags, "watch.py", "--steps", 200).stdout
    assert float(re.search(r"pictures: (\S+);", printed)[1]) > 0.8
    ran, expected = re.findall(r"ran (\S+) on (\S+)", printed), "CPU" if is_rehearsal() else "GPU"
    assert ran and all(device == expected for op, device in ran if "Conv" in op), ran
    assert (("_XlaRun", expected) in ran) == bool(flags), ran
