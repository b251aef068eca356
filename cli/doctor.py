"""`graphkit doctor`."""

from dataclasses import asdict

import click

from graphkit.cli import options
from graphkit.cli.console import console, plain, print_error, print_json, table
from graphkit.errors import RunError, name_some
from graphkit.stage.names import BUILT_IN
from graphkit.stage.settings import Settings
from graphkit.trials.doctor import Diagnosis, diagnose


@click.command("doctor")
@click.option(
    "--stage",
    type=click.Choice(list(BUILT_IN)),
    default="stage2",
    show_default=True,
    help="The stage to try, with its small preset.",
)
@options.json_option
def command(stage: str, as_json: bool) -> None:
    """Check the installation and the machine, and try a real training step.

    The step runs in a child process, so a crash is diagnosed. Exits 1 if anything is wrong.
    """
    console(stderr=True).print(plain(f"Trying a step of {stage} ...", "dim"))
    diagnosis = diagnose(Settings().resolve(stage))
    if as_json:
        print_json(asdict(diagnosis))
    else:
        console().print(table(_rows(diagnosis)))
        for text in diagnosis.problems:
            print_error(text)
    if not diagnosis.ok:
        raise click.exceptions.Exit(RunError.exit_status)


def _rows(diagnosis: Diagnosis) -> list[tuple[str, str]]:
    cpu, step, gpus = diagnosis.cpu, diagnosis.step, diagnosis.gpus
    outcome = step["outcome"]
    if outcome == "ok":
        outcome = f"ok: {step['device']}, loss {step['loss']:.3g}, {step['seconds']:.2f} s"
    seen = "unknown" if gpus is None else ", ".join(gpus) or f"none. {diagnosis.no_gpu_cause}"
    return [
        *((name, version or "not installed") for name, version in diagnosis.versions.items()),
        *(
            (f"extra {name}", f"lacks {name_some(lacks, 3)}" if lacks else "installed")
            for name, lacks in diagnosis.extras.items()
        ),
        ("processor", f"{cpu['name']}, {cpu['cores']} cores"),
        ("instructions", " ".join(cpu["instructions"]) or "unknown"),
        ("free memory", f"{cpu['free_memory_bytes'] / 1e9:.1f} GB"),
        ("GPUs", seen),
        (f"a step of {step['stage']}", outcome),
    ]
