import json
import shutil

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

import graphkit as library
from graphkit.inspection.values import statistics
from support.cli import graphkit, graphkit_json
from support.foreign import save_checkpoint, save_graph, save_training_run

REGRESSION = {"W": 0.213962, "b": 1.049525}
#: Nodes, and the sum of absolute values of some variables.
ARTIFACTS = {
    "v2_ckpt_regression/model": (128, REGRESSION),
    "saved_model_regression": (148, REGRESSION),
    "frozen/regression.pb": (8, {}),
    "frozen/lstm.pb": (529, {}),
    "v1_ckpt_mnist/regression.ckpt": (None, {"regression/W": 769.054}),
    "v2_ckpt_mnist_no_meta/regression.ckpt": (None, {"regression/W": 769.671}),
    "v1_ckpt_sharded_half_plus_two": (57, {"a": 0.5, "b": 2}),
    "saved_model_half_plus_three": (60, {"a": 0.5, "b": 3, "c": 3}),
    "pbtxt/run1.pbtxt": (118, {}),
    "keras/tiny_xception.h5": (None, {}),
}


@pytest.fixture(scope="module")
def artifacts(shared):
    return shared / "data/tf1_artifacts"


def inspect(*arguments, status=0):
    return graphkit_json("inspect-graph", *arguments, status=status)


def names(items):
    return [item["name"] for item in items]


@pytest.mark.parametrize("name", ARTIFACTS)
def test_old_files_show_their_known_contents(artifacts, name, tmp_path):
    nodes, sums = ARTIFACTS[name]
    report = inspect(artifacts / name, "--check")
    found = {
        v["name"]: v["statistics"]["absolute_sum"] for v in report["variables"] if v["name"] in sums
    }
    assert report["nodes"] == nodes
    assert found == pytest.approx(sums, rel=2e-6)
    assert report["devices"] is None if nodes is None else sum(report["devices"].values()) == nodes
    shown = graphkit("inspect-graph", artifacts / name, "--html", tmp_path / "page.html").stdout
    assert all(variable in shown for variable in sums)


def test_inputs_outputs_and_signatures_of_old_files(artifacts):
    regression, lstm = (inspect(artifacts / f"frozen/{n}.pb") for n in ("regression", "lstm"))
    assert (names(regression["inputs"]), names(regression["outputs"])) == (["X"], ["pred"])
    assert (names(lstm["inputs"]), names(lstm["outputs"])) == (["X", "keep_prob"], ["output"])
    assert list(inspect(artifacts / "saved_model_regression")["signatures"]) == ["serving_default"]
    assert len(inspect(artifacts / "saved_model_half_plus_three")["signatures"]) == 2
    keras = inspect(artifacts / "keras/tiny_xception.h5")
    assert sum(v["role"] in ("weight", "statistic") for v in keras["variables"]) == 80
    assert keras["parameters"] == 18314
    assert (keras["inputs"][0]["shape"], keras["outputs"][0]["shape"]) == (
        [None, 64, 64, 1],
        [None, 7],
    )


@pytest.mark.parametrize(
    "name", [n.split("/")[0] for n in ARTIFACTS if n.startswith(("v", "saved"))]
)
def test_every_spelling_of_a_path_gives_the_same_answer(artifacts, name, monkeypatch):
    folder = artifacts / name
    expected = inspect(folder)
    monkeypatch.chdir(folder)
    inside = [path.relative_to(folder) for path in folder.rglob("*") if "assets" not in path.parts]
    for path in (".", f"../{name}", expected["source"], *inside):
        assert inspect(path) == expected, path


def test_a_run_gives_the_same_answer_as_its_stage_by_any_spelling(trained_run, blobs):
    run = trained_run(blobs)
    report, built = inspect(run, "--check"), inspect("--stage", blobs)
    for key in ("nodes", "parameters", "flops", "devices"):
        assert report[key] == built[key]
    assert {v["name"]: v["role"] for v in report["variables"]} == {
        v["name"]: v["role"] for v in built["variables"]
    }
    for path in (run / "checkpoints").iterdir():
        assert inspect(path, "--check") == report


@pytest.mark.parametrize(
    "name",
    [
        "v2_ckpt_regression/model.index",
        "v2_ckpt_regression/model.meta",
        "v2_ckpt_mnist_no_meta/regression.ckpt.data-00000-of-00001",
        "v1_ckpt_mnist/regression.ckpt",
        "v1_ckpt_sharded_half_plus_two/export-00000-of-00001",
        "saved_model_regression/saved_model.pb",
        "saved_model_regression/variables/variables.data-00000-of-00001",
        "frozen/lstm.pb",
        "pbtxt/run1.pbtxt",
        "keras/tiny_xception.h5",
    ],
)
@pytest.mark.parametrize("damage", ["half", "empty", "a web page"])
def test_a_truncated_or_foreign_file_is_named(artifacts, tmp_path, name, damage):
    folder = name.split("/")[0]
    shutil.copytree(artifacts / folder, tmp_path / folder, copy_function=shutil.copyfile)
    content = (tmp_path / name).read_bytes()
    replacements = {"half": content[: len(content) // 2], "empty": b"", "a web page": b"<p>404</p>"}
    (tmp_path / name).write_bytes(replacements[damage])
    assert str(tmp_path / name) in graphkit("inspect-graph", tmp_path / name, status=2).stderr


def test_nothing_that_a_file_names_is_run(trained_run, blobs, tmp_path):
    run = shutil.copytree(trained_run(blobs), tmp_path / "run")
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    record = run / "checkpoints/model.ckpt-2.json"
    content = json.loads(record.read_text())
    content["config"]["stage"] = f"{tmp_path}/trap.py:Trap"
    record.write_text(json.dumps(content))
    assert "trap.py:Trap" in inspect(run, "--check", "--diff", run)["facts"]["stage"]
    graphkit("export-ckpt", run, "--output", tmp_path / "weights.h5")
    writer = save_graph(tmp_path / "writer.pb", lambda: tf.write_file(str(tmp_path / "ran"), "x"))
    assert inspect(writer, "--check")["op_types"]["WriteFile"] == 1
    assert not (tmp_path / "ran").exists()


def test_a_text_graph_with_a_bom_and_unknown_ops_is_read(tmp_path):
    text = '# mine\r\nnode { name: "x" op: "Placeholder" }\r\n'
    text += 'node { name: "y" op: "HighDimFilter" input: "x" }'
    (tmp_path / "crf.txt").write_text(text, "utf-8-sig")
    report = inspect(tmp_path / "crf.txt", "--check")
    assert [(f["kind"], f["names"]) for f in report["findings"]] == [
        ("unknown_op", ["HighDimFilter"])
    ]
    assert (names(report["outputs"]), report["transfers"]) == (["y"], None)


def test_a_graph_that_lacks_an_input_fails_the_check(tmp_path):
    (tmp_path / "cut.pbtxt").write_text('node { name: "y" op: "Relu" input: "x" }')
    assert inspect(tmp_path / "cut.pbtxt", "--check", status=1)["findings"][0]["names"] == ["x"]


def test_nan_is_flagged_and_fails_only_a_check(tmp_path):
    prefix = save_checkpoint(tmp_path / "net", {"good": [1.0], "bad": [1.0, np.nan, 3.0, np.inf]})
    bad = inspect(prefix)["variables"][0]["statistics"]
    assert (bad["not_finite"], bad["mean"], bad["std"]) == (2, 2.0, 1.0)
    assert "2 NaN or infinite" in graphkit("inspect-graph", prefix).stdout
    assert inspect(prefix, "--check", status=1)["findings"][0]["names"] == ["bad"]


def test_statistics_in_pieces_equal_those_of_the_whole():
    values = np.random.default_rng(0).normal(1e6, 2, 2_500_000) + np.arange(2_500_000) * 1e-6
    found = statistics(values)
    assert (found.mean, found.std) == pytest.approx((values.mean(), values.std()), rel=1e-9)
    assert (found.min, found.max) == (values.min(), values.max())


FINDINGS = {
    "": None,
    "no_gradient": "spare",
    "duplicated_variable": "tower_0/kernel",
    "update_never_run": "tower_0/Assign",
    "frozen_written": "gain",
    "no_gpu_kernel": "tower_0/ResizeArea",
}


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize("fault", FINDINGS)
def test_faults_of_a_foreign_training_graph_are_found(tmp_path, fault, resource):
    if fault == "no_gpu_kernel" and not tf.test.is_built_with_cuda():
        pytest.skip("this TensorFlow lists no GPU kernels")
    prefix = save_training_run(tmp_path / "net", fault, resource)
    report = inspect(prefix, "--check", status=int(bool(fault)))
    found = [f for f in report["findings"] if f["severity"] == "fault"]
    if fault:
        assert (found[0]["kind"], found[0]["names"][0][: len(FINDINGS[fault])]) == (
            fault,
            FINDINGS[fault],
        )
    assert names(report["inputs"]) == ["batch"]
    assert names(report["outputs"])[:2] == ["tower_0/prediction", "tower_1/prediction"]


def test_diff_tells_added_removed_reshaped_and_moved(tmp_path):
    old = {"a/x/w": [3.0, 4.0], "a/y/w": [12.0], "b/w": [1.0], "gone": [1.0], "b/w/Adam": [0.0]}
    new = {"a/x/w": [3.0, 2.7], "a/y/w": [12.0], "b/w": [1.0, 2.0], "c/w": [1.0]}
    paths = [tmp_path / "old.npz", "--diff", tmp_path / "new.npz", "--depth", 1]
    np.savez(paths[0], **old)
    np.savez(paths[2], **new)
    diff = inspect(*paths)["diff"]
    assert (diff["added"], diff["removed"], diff["reshaped"]) == (
        ["c/w"],
        ["gone"],
        {"b/w": [[1], [2]]},
    )
    assert diff["moved"] == [pytest.approx({"name": "a/x/w", "largest": 1.3, "relative": 1.3 / 5})]
    scope = diff["scopes"][0]
    assert (scope["name"], scope["moved"], scope["unchanged"]) == ("a", 1, 1)
    assert scope["relative"] == pytest.approx(1.3 / 13)
    assert "[1] -> [2]" in graphkit("inspect-graph", *paths).stdout


def test_flops_of_each_kind_of_product(tmp_path):
    def build():
        def count(scope, function, *shapes):
            with tf.name_scope(scope):
                inputs = [tf.placeholder(tf.float32, shape) for shape in shapes]
                tf.gradients(function(*inputs), inputs)

        volume, cube = [2, 4, 6, 8, 3], [3, 3, 3, 3, 5]
        count("conv3d", lambda x, w: tf.nn.conv3d(x, w, [1, 2, 2, 2, 1], "SAME"), volume, cube)
        count("conv2d", lambda x, w: tf.nn.conv2d(x, w, 1, "VALID"), [2, 6, 8, 3], [3, 3, 3, 5])
        depthwise = tf.nn.depthwise_conv2d_native
        count(
            "depthwise", lambda x, w: depthwise(x, w, [1] * 4, "SAME"), [1, 4, 4, 3], [3, 3, 3, 2]
        )
        count("matmul", lambda a, b: tf.matmul(a, b, transpose_b=True), [7, 2, 3], [7, 5, 3])
        count("einsum", lambda a, b: tf.einsum("...ij,...jk->...ik", a, b), [7, 2, 3], [7, 3, 5])
        with tf.name_scope("branch"):
            x = tf.placeholder(tf.float32, [4, 4])
            tf.cond(x[0, 0] > 0, lambda: x @ x + 1, lambda: x)

    report = library.inspect_file(save_graph(tmp_path / "g.pb", build))
    flops = {scope.name: scope.flops for scope in report.scopes.children}
    forward = {
        "conv3d": (2 * 2 * 3 * 4 * 5) * 27 * 3,
        "conv2d": (2 * 4 * 6 * 5) * 9 * 3,
        "depthwise": (16 * 6) * 9,
        "matmul": 7 * 2 * 5 * 3,
        "einsum": 7 * 2 * 5 * 3,
    }
    # Each of the two gradients costs as much as the forward pass.
    assert flops == {**{name: 3 * 2 * count for name, count in forward.items()}, "branch": 2 * 64}
    assert report.function_nodes > 0


@pytest.mark.parametrize("arguments", [[], ["a.pb", "--stage", "rpn"], ["a.pb", "--towers", "2"]])
def test_a_path_and_a_stage_exclude_each_other(arguments):
    assert "--stage" in graphkit("inspect-graph", *arguments, status=2).stderr
