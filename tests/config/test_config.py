"""Layers of settings, and config files as people write them."""

import codecs
import random

import pytest

from graphkit import Config, InputError
from graphkit.config.resolve import resolve_config
from graphkit.config.yaml_text import parse_yaml
from graphkit.runs.folder import config_text


@pytest.fixture
def family(tmp_path):
    (tmp_path / "presets").mkdir()
    (tmp_path / "presets/base.yaml").write_text("train: {steps: 2, accumulate: 2}\nseed: 2")
    (tmp_path / "presets/big.yaml").write_text(
        "extends: base\nseed: 3\nstages: {one: {seed: 4}, two: {seed: 5}}"
    )

    class Family(Config):
        presets = tmp_path / "presets"
        defaults = {"train": {"steps": 1, "batch_per_tower": 7}}
        sequence: str = ""

    return Family


def from_text(config_class, folder, content, **others):
    file = folder / "mine.yaml"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return resolve_config(config_class, "one", files=[file], **others)


def test_later_layers_win(family, tmp_path):
    assert resolve_config(family, "one").train.steps == 1
    big = resolve_config(family, "two", preset="big")
    assert (big.seed, big.train.steps, big.train.batch_per_tower) == (5, 2, 7)
    assert from_text(family, tmp_path, "preset: big").seed == 4
    layers = {"preset": "big", "overrides": ["seed=7"], "flags": {"seed": 8}}
    for expected, count in ((6, 1), (7, 2), (8, 3)):
        assert (
            from_text(family, tmp_path, "seed: 6", **dict([*layers.items()][:count])).seed
            == expected
        )


def test_values_are_converted_by_declared_type(family):
    overrides = ["optimizer.learning_rate=1e-4", "sequence=06", "seed=010", "devices.xla=on"]
    config = resolve_config(family, "one", overrides=overrides)
    assert (config.optimizer.learning_rate, config.sequence) == (0.0001, "06")
    assert (config.seed, config.devices.xla) == (10, True)


def test_a_schedule_table_is_replaced_whole(family):
    rates = ["optimizer.schedule.rates={5: 0.1}", "optimizer.schedule.rates={9: 0.2}"]
    assert resolve_config(family, "one", overrides=rates).optimizer.schedule.rates == {9: 0.2}


CLEAN = "train:\n  steps: 12\nsequence: caf\u00e9\n"


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", " \t\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("  ", "\t"),
        CLEAN.replace(" ", "\u00a0"),
        f"---\n# note\n{CLEAN}optimizer:\n  # learning_rate: 1\n",
        "train:\n  <<: {steps: 12}\nsequence: caf\u00e9",
    ],
)
def test_a_file_as_people_save_it_means_the_same(family, tmp_path, content):
    config = from_text(family, tmp_path, content)
    assert (config.train.steps, config.sequence) == (12, "caf\u00e9")


@pytest.mark.parametrize("quote", ["", "'", '"'])
@pytest.mark.parametrize("value", ["a\tb", "my\u00a0clips"])
def test_blanks_inside_a_value_stay(family, tmp_path, value, quote):
    assert from_text(family, tmp_path, f"sequence:\t{quote}{value}{quote}\t# x").sequence == value


def test_a_tab_after_a_dash_indents_as_one_before_it():
    assert parse_yaml("l:\n-\ta: x\n\tb: y", "text") == {"l": [{"a": "x", "b": "y"}]}
    assert parse_yaml("l:\n-\t- x\n\t- y", "text") == {"l": [["x", "y"]]}


def test_presets_that_extend_each_other_are_named(family):
    (family.presets / "base.yaml").write_text("extends: big")
    with pytest.raises(InputError, match=r"base\.yaml: 'extends: big' leads back"):
        resolve_config(family, "one", preset="big")


BOMB = "a0: &a0 [1]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("train:\n  stpes: 3", r"mine.yaml: unknown key 'train.stpes'. Did you mean 'train.steps'"),
        ("learning_rate: 3", r"Did you mean 'optimizer.learning_rate'"),
        ("optimizer: {learning_rate: '0,5'}", r"mine.yaml: optimizer.learning_rate = '0,5'"),
        ("optimizer: {learning_rate: nan}", "finite"),
        ("optimizer: adam", "is a section"),
        ("optimizer: {freeze: w}", r"written as \[a, b\]"),
        ("seed: 1\nseed: 2", "line 2: duplicate key 'seed'"),
        ("train: [1", "line 1: not valid YAML"),
        ("\n", "mine.yaml is empty"),
        ("- 1", "expected lines of 'key: value'"),
        ("preset: bgi", "Did you mean 'big'"),
        ("preset: [a]", "no preset"),
        ("stages: {on: {seed: 1}}", "'stages.on' must be one of: one"),
        ("format: 2", "Upgrade graphkit"),
        ("train: {batch_size: 5}\ndevices: {towers: 2}", "try --batch-size 6"),
        ("devices: {towers: 2, gpus: 2}", "not both"),
        ("devices: {workers: [node1]}", "HOST:PORT"),
        ("a: &a [*a]", "aliases"),
        pytest.param(BOMB, "aliases", id="bomb"),
        pytest.param("#" * 300_000, "larger than", id="huge"),
    ],
)
def test_a_mistake_is_named(family, tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        from_text(family, tmp_path, content)


def test_a_runs_config_file_gives_back_the_config(family, tmp_path):
    overrides = ["sequence='null'", "optimizer.schedule.rates={5: 1e-7}", "data.paths=['a b: [1]']"]
    config = resolve_config(family, "one", preset="big", overrides=overrides)
    assert from_text(family, tmp_path, config_text(config)) == config


def test_mangled_yaml_is_parsed_or_refused_but_never_crashes():
    chance, outcomes = random.Random(0), set()
    for _ in range(500):
        text = list("a: &x {b: [1, 2]}\nc:\n  <<: *x\n  d: 'e'\n")
        for _ in range(chance.randint(1, 4)):
            text[chance.randrange(len(text))] = chance.choice(":-[]{}&*!?|>'\"\n\t \x07%<")
        try:
            outcomes.add(type(parse_yaml("".join(text), "mine.yaml")))
        except InputError as error:
            assert "mine.yaml" in str(error)
            outcomes.add(InputError)
    assert {dict, InputError} <= outcomes
