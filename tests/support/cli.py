"""Running the command line in this process, which spares each test TensorFlow's import."""

import json
from collections import Counter

from click.testing import CliRunner

from graphkit.cli.main import main
from graphkit.runs.log import TIMINGS
from graphkit.weights.reader import open_weights


def graphkit(*arguments, status=0):
    """Run a command and check its exit status. The result has `.stdout` and `.stderr`."""
    result = CliRunner().invoke(main, [str(a) for a in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def graphkit_json(*arguments, status=0):
    return json.loads(graphkit(*arguments, "--json", status=status).stdout)


def logged(run_dir, split="train"):
    """The lines of a run's metrics.jsonl for one split."""
    lines = map(json.loads, (run_dir / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if line["split"] == split]


def sets(**settings):
    """`--set` arguments; a double underscore stands for the dot."""
    pairs = [f"{key.replace('__', '.')}={value}" for key, value in settings.items()]
    return [word for pair in pairs for word in ("--set", pair)]


def train(stage, run_dir, *arguments, status=0):
    return graphkit("train", "--stage", stage, "--run-dir", run_dir, *arguments, status=status)


def stored(checkpoint):
    """Every variable of a checkpoint, by name."""
    return dict(open_weights(checkpoint))


def assert_same_run(first, second):
    """The same bits in the newest checkpoints, and the same logs apart from timings."""
    a, b = stored(first), stored(second)
    assert a.keys() == b.keys()
    assert [name for name in a if a[name].tobytes() != b[name].tobytes()] == []
    assert open_weights(first).record.best == open_weights(second).record.best
    timings = dict.fromkeys(TIMINGS)
    for split in ("train", "val"):
        logs = [[line | timings for line in logged(run, split)] for run in (first, second)]
        assert logs[0] == logs[1]


def contents(folder):
    """Every file below a folder with its bytes, apart from a run's lock."""
    files = [file for file in folder.rglob("*") if file.is_file() and file.name != ".lock"]
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def traced_ops(run_dir):
    """How often each type of op ran in the one step that `--profile` traced."""
    (trace,) = (run_dir / "traces").iterdir()
    events = json.loads(trace.read_text())["traceEvents"]
    return Counter(event["args"]["op"] for event in events if event.get("cat") == "Op")
