"""The manual and the examples say what the product does."""

import re
import runpy
import shlex
from pathlib import Path

import click
import pytest

import graphkit as library
from graphkit.cli.main import main
from graphkit.stage.names import BUILT_IN
from graphkit.stage.registry import config_class
from support.cli import graphkit, graphkit_json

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
        if name == "train" and re.fullmatch(r"(?!blobs)[^:.]+", given["stage"] or ""):
            settings = library.Settings(given["preset"], (), given["overrides"], given["size"])
            settings.resolve(given["stage"])


@pytest.mark.slow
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


def test_the_classes_of_the_plug_in_guide_work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    guide = (ROOT / "docs/writing-a-stage.md").read_text()
    classes = [b for b in re.findall(r"```python\n(.*?)```", guide, re.DOTALL) if "class " in b]
    example = (ROOT / "examples/blobs.py").read_text()
    Path("mine.py").write_text("\n".join([example, *classes]))
    Path("presets").mkdir()
    for name, text in re.findall(r"```yaml\n# (presets/\S+)\n(.*?)```", guide, re.DOTALL):
        Path(name).write_text(text)
    given = library.Settings("wide", overrides=["data.noise=0.2"], size=(32, 48))
    config = given.resolve("mine.py:Scored")
    assert (config.channels, config.train.steps) == (32, 500)
    assert (config.data.noise, config.data.height, config.data.width) == (0.2, 32, 48)
    graphkit("train", "--stage", "mine.py:Scored", "--steps", 200)
    scores = graphkit_json("evaluate", "runs/Scored")
    # The mean distance from the middle of a square is 0.3826 of its side.
    assert scores["baseline"]["distance"] == pytest.approx(0.3826 * 1.6, abs=0.03)
    assert scores["metrics"]["distance"] < 0.2


def keys_in(page):
    """`.b` after `x.a` stands for `x.b`, and under the heading `x`, so does `b`."""
    found, heading, section = set(), "", ""
    for line in page.read_text().splitlines():
        if line.startswith("#"):
            heading = f"{line.split('`')[1]}." if "`" in line else ""
        for word in re.findall(r"`([\w.]+)[`=]", line):
            key = section + word if word.startswith(".") else heading + word
            section = key.rpartition(".")[0]
            found.add(key)
    return found


@pytest.mark.parametrize("stage", BUILT_IN)
def test_every_key_is_documented_in_full(stage):
    pages = [ROOT / "docs/configuration.md", ROOT / f"docs/stages/{BUILT_IN[stage].family}.md"]
    assert set(keys_of(config_class(stage))) - set().union(*map(keys_in, pages)) == set()


def test_every_key_of_a_users_model_is_documented():
    pages = [ROOT / "docs/configuration.md", *ROOT.glob("docs/your-own-*.md")]
    assert set(keys_of(config_class("absent.py:model"))) <= set().union(*map(keys_in, pages))


@pytest.mark.slow
def test_the_worked_example_of_a_users_model_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for arguments in commands(ROOT / "docs/your-own-model.md")[:4]:
        output = graphkit(*arguments).stdout
        if arguments[0] == "evaluate":
            model, baseline = map(float, re.search(r"accuracy +(\S+) +(\S+)", output).groups())
            assert model > 0.9 and baseline < 0.4
    assert (tmp_path / "shapes.onnx").is_file()


def keys_of(section, prefix=""):
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, library.Options):
            yield from keys_of(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name


def test_every_flag_is_documented():
    manual = set(re.findall(r"--[\w-]+", "".join(page.read_text() for page in PAGES)))
    flags = {flag for command in main.commands.values() for p in command.params for flag in p.opts}
    assert {flag for flag in flags if flag.startswith("--")} - manual == set()
