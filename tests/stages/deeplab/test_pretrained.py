import h5py
import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.errors import InputError
from graphkit.stages.deeplab import pretrained
from graphkit.stages.deeplab.encoders import ENCODERS
from graphkit.stages.deeplab.resnet import ResNet
from graphkit.tower.context import Context
from support.deeplab import compute, make_stage
from support.notices import warned

IMAGENET_CATS = range(281, 286)  # tabby to Egyptian cat
IMAGENET_ESPRESSO = 967


@pytest.mark.slow
@pytest.mark.parametrize("model", ["resnet18", "resnet50"])
def test_a_hub_encoder_classifies_photographs_with_its_imagenet_head(model):
    data = pytest.importorskip("skimage.data")
    pytest.importorskip("huggingface_hub")
    source, encoder = f"timm/{model}.a1_in1k", f"timm-{model}"
    try:
        tensors = pretrained.read_safetensors(pretrained.find_safetensors(source))
    except InputError as problem:
        pytest.skip(f"the hub is out of reach: {problem}")
    weights = make_stage("deeplab", f"model.encoder={encoder}").pretrained_weights(source)
    photographs = np.float32([data.chelsea()[:288, 80:368], data.coffee()[20:308, 150:438]])

    def build():
        features = []
        for output_stride in (32, 8):
            resnet = ResNet(Context(), ENCODERS[encoder], output_stride)
            features.append(resnet(resnet.preprocess(tf.constant(photographs)))[-1])
        assert {variable.op.name for variable in tf.global_variables()} == set(weights)
        return features

    strided, dilated = compute(build, weights)
    cat, coffee = (strided.mean((1, 2)) @ tensors["fc.weight"].T + tensors["fc.bias"]).argmax(1)
    assert cat in IMAGENET_CATS
    assert coffee == IMAGENET_ESPRESSO
    np.testing.assert_allclose(dilated[:, ::4, ::4], strided, atol=1e-3)


def test_a_local_safetensors_file_is_converted_or_its_encoder_is_named(tmp_path):
    save_file = pytest.importorskip("safetensors.numpy").save_file
    stem = np.random.default_rng(0).normal(size=(16, 3, 7, 7)).astype(np.float16)
    tensors = {f"layer{n}.0.conv1.weight": stem for n in (1, 2, 3, 4)} | {
        "conv1.weight": stem,
        "layer1.0.conv2.weight": np.zeros((16, 16, 3, 3), np.float32),
        "bn1.running_var": np.full(16, 3, np.float32),
    }
    save_file(tensors, tmp_path / "model.safetensors")
    weights = make_stage("deeplab").pretrained_weights(str(tmp_path))
    assert weights["encoder/conv1/weights"][4, 5, 2, 9] == stem[9, 2, 4, 5]
    assert set(weights["encoder/bn1/moving_variance"]) == {3}
    with pytest.raises(InputError, match=r"--set model\.encoder=small"):
        make_stage("deeplab", preset="voc").pretrained_weights(str(tmp_path / "model.safetensors"))
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="Cannot read"):
        make_stage("deeplab").pretrained_weights(str(tmp_path))


@pytest.mark.parametrize(
    ("source", "revision", "warns"),
    [
        ("timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf", False),
        ("timm/resnet18.a1_in1k@v2", "v2", False),
        ("someone/resnet", None, True),
    ],
)
def test_a_download_is_of_a_fixed_revision_or_names_the_one_it_got(
    monkeypatch, source, revision, warns
):
    asked = []

    def download(name, file, revision):
        asked.append((name, revision))
        return f"cache/snapshots/abc123/{file}"

    monkeypatch.setattr(pytest.importorskip("huggingface_hub"), "hf_hub_download", download)
    _, warnings = warned(pretrained.find_safetensors, source)
    assert asked == [(source.partition("@")[0], revision)]
    assert [f"{source}@abc123" in text for text in warnings] == ([True] if warns else [])


def test_a_run_folder_is_not_taken_for_a_hub_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert pretrained.find_safetensors("runs/deeplab") is None
    (tmp_path / "runs").mkdir()
    assert pretrained.find_safetensors("runs/resnet") is None


def test_the_originals_keras_file_is_read(shared):
    folder = shared / "reference/crf-rnn"
    stage = make_stage("crf-finetune", f"crf.weights={folder / 'weights.h5'}", preset="voc")
    expected = stage.convert_weights(np.load(folder / "case.npz"))
    weights = stage.initial_weights()
    assert "crfrnn/compatibility_matrix_weights" in weights
    assert len(weights) == 3
    assert all(np.array_equal(value, expected[name]) for name, value in weights.items())


def test_keras_weights_go_by_order_and_must_fit(tmp_path):
    with h5py.File(tmp_path / "whole.h5", "w") as file:
        layer = file.create_group("model_weights/crfrnn")
        layer.attrs["weight_names"] = np.array([b"e:0", b"d:0", b"c:0", b"b:0", b"a:0"])
        for place, shape in enumerate([(3, 3), (3, 3), (3,), (1,), (3, 3)]):
            layer[f"{'edcba'[place]}:0"] = np.full(shape, place)
    weights = pretrained.read_keras_crf(tmp_path / "whole.h5", 3, terms=1)
    assert {name.removeprefix("crfrnn/"): value.max() for name, value in weights.items()} == {
        "spatial_ker_weights": 0,
        "bilateral_ker_weights": 1,
        "superpixel_low_weights": 2,
        "superpixel_high_weight": 3,
        "compatibility_matrix_weights": 4,
    }
    with pytest.raises(InputError, match=r"crf\.kind"):
        pretrained.read_keras_crf(tmp_path / "whole.h5", 3, terms=0)
