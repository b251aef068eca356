import re
from collections import Counter

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit import inspect_file
from graphkit.inspection.diagram import diagram
from support.browser import needs_browser, opened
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
    assert "\\u003cimg src=x" in page
    assert "<img" not in page
    assert not re.search(r"https?:|<link|@import|url\(", page)


@needs_browser
def test_the_searches_work_and_keep_names_as_text(marked_up, tmp_path):
    with opened(tmp_path / "page.html", "#kernel%20gpu:0") as page:
        assert page.inner_text("#count") == "1 of 2"
        page.fill("#search", "onerror")
        assert page.inner_text("#variables td >> nth=0") == f"{MARKUP}/{MARKUP}"
        page.fill("#find", "onerror variablev2")
        page.keyboard.press("Enter")
        assert page.inner_text("#selected h3") == f"{MARKUP}/{MARKUP}"
        assert page.inner_text("#trail [aria-current]") == MARKUP


def save_graph(path, build):
    with tf.Graph().as_default() as graph:
        build()
    path.write_bytes(graph.as_graph_def(add_shapes=True).SerializeToString())
    return path


def two_devices():
    with tf.device("/gpu:0"), tf.name_scope("first"):
        x = tf.nn.relu(tf.placeholder(tf.float32, [10, 25], "x"), "relu")
    with tf.device("/gpu:1"), tf.name_scope("second"):
        tf.add(tf.square(x, "square"), x, "sum")


@needs_browser
def test_the_flow_has_shapes_and_bytes_and_opens_by_mouse_and_keyboard(tmp_path):
    graph = save_graph(tmp_path / "graph.pb", two_devices)
    graphkit("inspect-graph", graph, "--html", tmp_path / "page.html")
    with opened(tmp_path / "page.html") as page:
        boxes = page.locator("#drawing .member")
        # Two ops read the 250 floats, which are sent once.
        assert page.locator(".edge.crossing text").all_text_contents() == ["10\u00d725", "1 kB"]
        assert len({box.get_attribute("style") for box in boxes.all()}) == 2
        assert boxes.nth(0).bounding_box()["y"] < boxes.nth(1).bounding_box()["y"]
        boxes.nth(1).click()
        page.wait_for_selector("#trail [aria-current]:text-is('second')")
        assert boxes.locator("text:first-of-type").all_text_contents() == ["first", "square", "sum"]
        assert (page.locator(".edge").count(), page.locator(".edge.crossing").count()) == (3, 2)
        page.keyboard.press("Escape")
        page.wait_for_selector(".chosen:focus")
        page.keyboard.press("Shift+Tab")
        page.keyboard.press("Enter")
        page.wait_for_selector("#trail [aria-current]:text-is('first')")


@pytest.mark.parametrize("seed", range(3))
def test_any_graph_is_cut_into_small_levels_that_lose_no_op_and_no_edge(tmp_path, seed):
    rng, graph_def, wired = np.random.default_rng(seed), tf.GraphDef(), set()
    names = ["/".join([*rng.choice(list("abc"), rng.integers(3)), f"op{n}"]) for n in range(200)]
    for number, name in enumerate(names):
        inputs = [names[number - rng.integers(1, min(number, 9) + 1)]] if number else []
        graph_def.node.add(name=name, op="Relu" if inputs else "Placeholder", input=inputs)
        wired |= {(source, name) for source in inputs}
    (tmp_path / "graph.pb").write_bytes(graph_def.SerializeToString())
    drawn = diagram(inspect_file(tmp_path / "graph.pb"))
    chains, full = {0: [0]}, {0: ""}
    for number, (name, parent, kind, *_) in list(enumerate(drawn["members"]))[1:]:
        chains[number] = [*chains[parent], number]
        full[number] = full[parent] + ["{}", "{}/", ""][kind].format(drawn["texts"][name])
    ops = {full[n]: chains[n] for n, member in enumerate(drawn["members"]) if member[2] == 0}
    assert sorted(ops) == sorted(names)
    assert max(Counter(member[1] for member in drawn["members"][1:]).values()) <= 40
    for source, target in wired:
        fork = [a == b for a, b in zip(ops[source], ops[target], strict=False)].index(False)
        edges = drawn["levels"][ops[source][fork - 1]]["edges"]
        assert [ops[source][fork], ops[target][fork]] in [edge[:2] for edge in edges]


@needs_browser
@pytest.mark.slow
def test_any_of_200_000_ops_is_a_search_away(tmp_path):
    graph_def, inputs = tf.GraphDef(), []
    for number in range(200_000):
        name = f"block_{number // 25}/op_{number % 25}" if number % 50_000 else f"loose_{number}"
        graph_def.node.add(name=name, op="Relu" if inputs else "Placeholder", input=inputs)
        inputs = [name]
    (tmp_path / "graph.pb").write_bytes(graph_def.SerializeToString())
    graphkit("inspect-graph", tmp_path / "graph.pb", "--html", tmp_path / "page.html")
    assert (tmp_path / "page.html").stat().st_size < 20e6
    with opened(tmp_path / "page.html") as page:
        page.fill("#find", "block_7777/op_12")
        page.keyboard.press("Enter")
        assert "block_7777/op_11" in page.inner_text("#selected:has(h3)")
        assert page.locator("*").count() < 2000


def test_a_page_replaces_an_earlier_page_and_nothing_else(marked_up, tmp_path):
    graph = tmp_path / "graph.pb"
    (tmp_path / "index.html").write_text("<!doctype html><p>My site")
    before = contents(tmp_path)
    for path in (graph, tmp_path / "index.html"):
        assert "another --html" in graphkit("inspect-graph", graph, "--html", path, status=2).stderr
    assert contents(tmp_path) == before
    graphkit("inspect-graph", graph.rename(tmp_path / "other.pb"), "--html", tmp_path / "page.html")
    assert "other.pb" in (tmp_path / "page.html").read_text()
