"""`graphkit run`."""

import itertools
import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path

import click

from graphkit.cli.console import console, plain
from graphkit.errors import InputError, counted
from graphkit.notices import Notice, notify
from graphkit.program.roots import default_roots, python_files
from graphkit.program.settings import LAUNCHER, Settings
from graphkit.tf1_shim.extra import NEEDS_EXTRA, has_extra
from graphkit.tf1_shim.python2.recognition import has_python3_syntax, is_python3, parse_python3
from graphkit.tf1_shim.source import first_python2_file


class _Command(click.Command):
    """A command for which, as for `python`, all that follows `-m MODULE` is the program's."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for place, word in enumerate(args):
            if word.startswith("-m"):
                rest = [word[2:]] * (word != "-m") + args[place + 1 :]
                return super().parse_args(ctx, [*args[:place], "-m", "--", *rest])
            if not word.startswith("-") and args[place - 1 : place] not in (
                ["--root"],
                ["--precision"],
            ):
                break
        return super().parse_args(ctx, args)


@click.command("run", cls=_Command, context_settings={"allow_interspersed_args": False})
@click.option(
    "--python2/--python3",
    default=None,
    help="The program's language. Default: Python 2 if a file parses only as that.",
)
@click.option(
    "--root",
    "roots",
    multiple=True,
    type=click.Path(path_type=Path, exists=True, file_okay=False, resolve_path=True),
    help="A folder of its source. Default: the script's, and the working folder if that holds it.",
)
@click.option("--xla", is_flag=True, help="Compile its graphs with XLA.")
@click.option(
    "--precision",
    type=click.Choice(["float32", "mixed"]),
    default="float32",
    help="mixed: convolutions and dense layers multiply in bfloat16.",
)
@click.option("--check", is_flag=True, help="Run nothing; list what cannot work. Exits 1 if any.")
@click.option("-u", "unbuffered", is_flag=True, help="Do not buffer its output, as for python.")
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is the name of a module.")
@click.argument("script", type=click.Path())
@click.argument("arguments", metavar="[ARGUMENT]...", nargs=-1, type=click.UNPROCESSED)
def command(
    python2: bool | None,
    roots: tuple[Path, ...],
    xla: bool,
    precision: str,
    check: bool,
    unbuffered: bool,
    is_module: bool,
    script: str,
    arguments: tuple[str, ...],
) -> None:
    """Run a TensorFlow 1 program unchanged, in place of `python`.

    All that follows SCRIPT is the program's, and so is the exit status. It runs with your rights.
    """
    file = None if is_module else Path(script)
    if file and not file.exists():
        raise InputError(f"{file} does not exist. Name the program's script, or a module with -m.")
    if not has_extra():
        raise InputError(f"graphkit run {NEEDS_EXTRA}")
    folders = list(roots) or default_roots(file)
    first = [file.resolve()] if file and file.is_file() else []
    if python2 is None:
        python2 = _shows_python2(first, folders)
    settings = Settings(
        [*map(str, folders)], [*map(str, roots)], python2, xla, precision == "mixed"
    )
    if check:
        first += _files_of_module(script, folders) if is_module else []
        _check(list(dict.fromkeys([*first, *python_files(folders)])), settings)
    python = [sys.executable, "-u"] if unbuffered else [sys.executable]
    target = ["-m", script] if is_module else [script]
    sys.stderr.flush()
    os.execve(sys.executable, [*python, LAUNCHER, *target, *arguments], settings.environment())


def _shows_python2(script: list[Path], roots: list[Path]) -> bool:
    """Return whether a file shows the program to be Python 2, and say so. `script` may be empty."""
    if any(_is_only_python3(file) for file in script):
        return False
    old = first_python2_file(itertools.chain(script, python_files(roots)))
    if old:
        way_out = "" if old in script else " If that file is no part of it, add --python3."
        notify(Notice(f"graphkit: {old} is Python 2, so the program runs as that.{way_out}", False))
    return bool(old)


def _is_only_python3(file: Path) -> bool:
    """Return whether `file` has syntax that Python 2 lacked, and so never ran on that."""
    content = file.read_bytes()
    return is_python3(content) and has_python3_syntax(parse_python3(content, str(file)))


def _files_of_module(name: str, roots: list[Path]) -> list[Path]:
    """Return the files of the top-level package or module of `name`, without importing it."""
    top = name.partition(".")[0]
    spec = PathFinder.find_spec(top, [str(Path.cwd()), *sys.path, *map(str, roots)])
    if spec is None:
        raise InputError(f"There is no module {top}. Run this in its folder, or use --root.")
    if spec.submodule_search_locations:
        return list(python_files(map(Path, spec.submodule_search_locations)))
    return [Path(spec.origin)] if spec.origin and spec.origin.endswith(".py") else []


def _check(files: list[Path], settings: Settings) -> None:
    """Print what cannot work in `files`, and exit."""
    from graphkit.program.check import findings

    found = findings(files, settings)
    for finding in found:
        console().print(plain(finding), soft_wrap=True)
    count = counted(len(found), "problem") if found else "No problems"
    notify(Notice(f"{count} in {counted(len(files), 'file')}.", warning=False))
    sys.exit(1 if found else 0)
