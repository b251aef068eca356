"""Running the command line in this process, which spares each test TensorFlow's import."""

import json

from click.testing import CliRunner

from graphkit.cli.main import main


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
