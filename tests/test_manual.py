"""The manual and the examples say what the product does, and imports keep their direction."""

import ast
import re
import runpy
import shlex
from pathlib import Path

import click
import pytest

import graphkit as library
from graphkit.cli.main import main
from graphkit.config.nested import flatten
from support.cli import graphkit

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    lines = "\n".join(blocks).replace("\\\n", " ").splitlines()
    split = [shlex.split(line, comments=True) for line in lines if line.startswith("graphkit ")]
    return [words[1 : words.index(">") if ">" in words else None] for words in split]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_are_valid(page):
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
    for name, *arguments in commands(page):
        if name.startswith("-") or any("$" in word for word in arguments):
            continue
        given = main.commands[name].make_context(name, arguments, click.Context(main)).params
        if name == "train" and ":" not in given["stage"] and given["stage"] != "blobs":
            settings = library.Settings(given["preset"], (), given["overrides"], given["size"])
            settings.resolve(given["stage"])


def test_the_commands_of_the_plug_in_guide_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for arguments in commands(ROOT / "docs/writing-a-stage.md"):
        if "blobs" not in arguments:  # that one needs the plug-in installed
            output = graphkit(*arguments).stdout
        if arguments[0] == "evaluate":
            # Guessing the middle gives a squared error of 0.8^2 / 3 = 0.21.
            assert float(re.search(r"squared_error +(\S+)", output)[1]) < 0.02
    assert (tmp_path / "blobs.onnx").is_file()


def test_the_helpers_work_alone_in_a_script(capsys):
    runpy.run_path(str(ROOT / "examples/existing_script.py"), run_name="__main__")
    assert capsys.readouterr().out == "slope 3.000 offset -1.000 loss 0.000\n"


def test_every_public_name_flag_and_common_key_is_documented():
    api = (ROOT / "docs/formats-and-api.md").read_text()
    assert [
        n for n in library.__all__ if not re.search(rf"`{n}\b", api) or not getattr(library, n)
    ] == []
    keys = flatten(library.Config(stage="").model_dump())
    table = (ROOT / "docs/configuration.md").read_text()
    assert [key for key in keys if f"{key.rpartition('.')[2]}`" not in table] == []
    manual = "".join(page.read_text() for page in PAGES)
    flags = {flag for command in main.commands.values() for p in command.params for flag in p.opts}
    assert [flag for flag in flags if flag.startswith("--") and flag not in manual] == []


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_go_from_the_command_line_and_the_stages_to_the_engine():
    wrong = []
    for file in [*ROOT.glob("graphkit/**/*.py"), *ROOT.glob("stages/*/**/*.py")]:
        top, family, *_ = file.relative_to(ROOT).parts
        own = f"graphkit.stages.{family}." if top == "stages" else "no family"
        for name in imports(file):
            barred = re.match(r"(click|rich|graphkit\.cli|graphkit\.stages)\b", name)
            if barred and not name.startswith(own) and file.name != "__main__.py":
                wrong.append(f"{file.name}: {name}")
    assert wrong == []
