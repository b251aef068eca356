"""What the graph's page says of devices and of what goes between them, and how it reads."""

import pytest
import tensorflow.compat.v1 as tf

from graphkit.inspection.wording import device_text, scaled
from support import toy
from support.browser import (
    at_both_widths,
    is_on_screen,
    least_distance_without_red_and_green,
    needs_browser,
    opened,
    settle,
    smallest_svg_text,
)
from support.cli import graphkit, graphkit_json, sets

pytestmark = needs_browser

#: With the 3 values of `w`, the toy stage then has 250,000 float32 weights: 1 MB.
ONE_MEGABYTE = sets(rows=249_997)
CLUSTER = ["--workers", "a:2222,b:2222"]


def page_of(folder, build):
    with tf.Graph().as_default() as graph:
        build()
    (folder / "graph.pb").write_bytes(graph.as_graph_def(add_shapes=True).SerializeToString())
    graphkit("inspect-graph", folder / "graph.pb", "--html", folder / "page.html")
    return folder / "page.html"


def arrows(page, selector):
    """Each arrow's texts, by what its tooltip calls its ends."""
    return {
        arrow.locator("title").text_content().partition("\n")[0]: [
            text for text in arrow.locator("text").all_text_contents() if text
        ]
        for arrow in page.locator(selector).all()
    }


def links(page):
    """The bytes in the list of links, by (sender, receiver)."""
    rows = [ends.locator("> *").all_text_contents() for ends in page.locator(".ends").all()]
    return {(source, target): size for source, size, target in rows}


def three_devices():
    with tf.device("/cpu:0"), tf.variable_scope("dense"):
        kernel = tf.get_variable("kernel", [25, 40], use_resource=True)
    with tf.device("/cpu:0"), tf.name_scope("older"):
        bias = tf.Variable(tf.random_normal([40]), name="bias", use_resource=False)
    with tf.name_scope("source"):
        with tf.device("/gpu:0"):
            x = tf.placeholder(tf.float32, [10, 25], "x")
        with tf.device("/cpu:0"):
            rate = tf.placeholder(tf.float32, [], "rate")
    with tf.device("/gpu:0"), tf.name_scope("tower"):
        with tf.name_scope("dense"):
            y = tf.matmul(x * rate, kernel)
        with tf.name_scope("older"):
            y += bias
    with tf.name_scope("exchange"):
        for device in ("/gpu:0", "/gpu:1", "/gpu:0"):
            with tf.device(device):
                y = tf.square(y)


@pytest.fixture(scope="module")
def small_page(tmp_path_factory):
    return page_of(tmp_path_factory.mktemp("graph"), three_devices)


def test_bold_arrows_have_all_that_crosses_and_nothing_else(small_page):
    with opened(small_page) as page:
        assert arrows(page, ".edge.crossing") == {
            "source to tower": ["scalar", "4 B"],
            "dense to tower": ["25\u00d740", "4 kB"],
            "older to tower": ["40 values", "160 B"],
            "inside exchange": ["10\u00d740 +1", "3.2 kB"],
        }
        assert arrows(page, ".edge:not(.crossing)") == {
            "source to tower": ["10\u00d725"],
            "tower to exchange": ["10\u00d740"],
        }
        assert links(page) == {
            ("CPU:0", "GPU:0"): "4.16 kB",
            ("GPU:0", "GPU:1"): "1.6 kB",
            ("GPU:1", "GPU:0"): "1.6 kB",
        }
        page.click(".link >> text=variables of dense")
        page.wait_for_selector("#selected h3:text-matches('^tower/dense/.*Read')")


def test_bytes_that_an_open_shape_hides_are_not_passed_off_as_the_whole(tmp_path):
    def open_batch():
        with tf.device("/cpu:0"), tf.name_scope("first"):
            x = tf.placeholder(tf.float32, [None, 25])
        with tf.device("/gpu:0"), tf.name_scope("second"):
            tf.square(x)

    with opened(page_of(tmp_path, open_batch)) as page:
        assert arrows(page, ".edge") == {"first to second": ["?\u00d725", "at least 100 B"]}


@pytest.mark.parametrize(
    ("flags", "gradients"),
    [
        # Each of two GPUs sends its gradient once per update, or once for each micro-batch.
        (["--accumulate", 2], {"inside update": "2 MB"}),
        pytest.param(
            ["--accumulate", 2, "--variables", "shared"],
            {"tower_0 to update": "2 MB", "tower_1 to update": "2 MB"},
            marks=pytest.mark.slow,
        ),
        # Each of four GPUs sends 1 MB round its machine's ring, a quarter of that across the
        # network twice, and the finished half to its neighbour.
        pytest.param(CLUSTER, {"inside update": "8 MB"}, marks=pytest.mark.slow),
        # Each machine's second GPU sends to its first, and that to the parameter server.
        pytest.param(
            [*CLUSTER, *sets(devices__parameter_tasks=2)],
            {"inside update": "4 MB"},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_every_placement_draws_its_gradients_and_lists_the_traffic(tmp_path, flags, gradients):
    flags = ["--stage", toy.LINEAR, "--num-gpus", 2, *ONE_MEGABYTE, *flags]
    result = graphkit_json("inspect-graph", *flags, "--html", tmp_path / "page.html")
    with opened(tmp_path / "page.html") as page:
        sent = {ends: size for ends, (*_, size) in arrows(page, ".edge.crossing").items()}
        assert {ends: size for ends, size in sent.items() if "MB" in size} == gradients
        listed = {ends: size.removeprefix("at least ") for ends, size in links(page).items()}
        assert listed == {
            (device_text(link["source"]), device_text(link["target"])): scaled(link["bytes"], "B")
            for link in result["transfers"]
        }


def test_the_search_puts_what_computes_before_what_holds_its_variables(small_page):
    with opened(small_page) as page:
        for words, first in (
            ("dense", ["tower/dense", "dense"]),
            ("older", ["tower/older", "older"]),
            ("kernel", ["dense/kernel"]),
        ):
            page.fill("#find", words)
            found = [text.split()[0] for text in page.locator("#matches > *").all_inner_texts()]
            assert found[: len(first)] == first


def test_devices_are_named_on_their_boxes_and_differ_without_red_and_green(small_page):
    with opened(small_page) as page:
        for name, devices in (("dense", "CPU:0"), ("exchange", "GPU:0, GPU:1")):
            box = page.locator(f"#drawing .member[aria-label^={name}]")
            assert devices in box.locator("text").all_text_contents()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            assert least_distance_without_red_and_green(page.locator("#devices .key")) > 0.2


def test_labels_stay_readable_and_the_selected_op_stays_on_the_screen(tmp_path):
    def wide_and_tall():
        x = tf.add_n([tf.placeholder(tf.float32, [2], f"input_{n}") for n in range(12)])
        for _ in range(15):
            x = tf.square(x)

    with opened(page_of(tmp_path, wide_and_tall)) as page:
        for _ in at_both_widths(page):
            page.reload()
            for _ in range(5):
                assert smallest_svg_text(page) > 10.9
                page.click("#smaller")
            page.reload()
            page.locator("#drawing .member[aria-label^=input_3]").press("Enter")
            page.wait_for_selector("#selected h3")
            settle(page)
            assert is_on_screen(page.locator("#selected"))
            assert is_on_screen(page.locator(".member.chosen"))
