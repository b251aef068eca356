import re
from html import escape

import pytest
import tensorflow.compat.v1 as tf

from support.browser import after_scripts, needs_browser
from support.cli import contents, graphkit

MARKUP = "<img src=x onerror=document.title='ran'>[bold red]:smile:"


@pytest.fixture
def marked_up(tmp_path):
    """A graph with markup in a scope, an op, a variable and a device, and an escape code."""
    graph_def = tf.GraphDef()
    graph_def.node.add(name=f"{MARKUP}/{MARKUP}", op="VariableV2", device=MARKUP)
    graph_def.node.add(name="plain/kernel", op="VariableV2", device="/gpu:0")
    graph_def.node.add(name="\x1b[2Jinput", op="Placeholder")
    (tmp_path / "graph.pb").write_bytes(graph_def.SerializeToString())
    return graphkit("inspect-graph", tmp_path / "graph.pb", "--html", tmp_path / "page.html")


def test_names_stay_text_in_the_terminal_and_on_the_page(marked_up, tmp_path):
    assert f"{MARKUP}/{MARKUP}" in marked_up.stdout
    assert "\\x1b[2Jinput" in marked_up.stdout
    page = (tmp_path / "page.html").read_text()
    assert escape(MARKUP) in page
    assert "<img" not in page
    assert not re.search(r"https?:|<link|@import|url\(", page)


@needs_browser
def test_the_search_works_in_a_browser(marked_up, tmp_path):
    page = after_scripts(tmp_path / "page.html", "#kernel%20gpu:0")
    assert '<small id="count">1 of 2</small>' in page
    assert '<tr hidden=""><td>&lt;img' in page
    assert "<title>ran" not in page


def test_a_page_replaces_an_earlier_page_and_nothing_else(marked_up, tmp_path):
    graph = tmp_path / "graph.pb"
    (tmp_path / "index.html").write_text("<!doctype html><p>My site")
    before = contents(tmp_path)
    for path in (graph, tmp_path / "index.html"):
        assert "another --html" in graphkit("inspect-graph", graph, "--html", path, status=2).stderr
    assert contents(tmp_path) == before
    graphkit("inspect-graph", graph.rename(tmp_path / "other.pb"), "--html", tmp_path / "page.html")
    assert "other.pb" in (tmp_path / "page.html").read_text()
