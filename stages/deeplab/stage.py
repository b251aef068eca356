"""The stages `deeplab` and `crf-finetune`."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit import (
    Arrays,
    Context,
    DataReport,
    Evaluation,
    Field,
    Group,
    InputError,
    Model,
    Signature,
    Splits,
    Stage,
    Tensors,
    TowerOutput,
    warn,
)
from graphkit.data import among, divided, indices_to_score, used_levels
from graphkit.errors import name_some
from graphkit.stages.deeplab import crf, datasets, losses, metrics, prediction, pretrained
from graphkit.stages.deeplab.checks import check_collection
from graphkit.stages.deeplab.encoders import ENCODERS
from graphkit.stages.deeplab.network import Network
from graphkit.stages.deeplab.options import (
    CrfFinetuneConfig,
    DeepLabConfig,
    SegmentationConfig,
)
from graphkit.stages.deeplab.overlays import Painter
from graphkit.stages.deeplab.palette import colour_codes, palette
from graphkit.stages.deeplab.resizing import resize, resize_indices, size_of
from graphkit.stages.deeplab.synthetic import CLASS_NAMES, SyntheticScene


class DeepLab(Stage[SegmentationConfig, datasets.Examples]):
    """Multi-scale DeepLab-v2: one loss for each scale, and one for their maximum."""

    config_class: ClassVar[type[SegmentationConfig]] = DeepLabConfig
    best_metric = "miou"
    higher_is_better = True

    @property
    def classes(self) -> int:
        """The number of classes."""
        model = self.config.model
        return model.classes or len(model.class_names) or datasets.default_classes(self.config.data)

    @property
    def superpixel_size(self) -> int | None:
        """The side of a superpixel in pixels, or None if the model takes no superpixels."""
        return None

    @property
    def _head(self) -> str:
        """The prefix of the names of the ASPP head's variables."""
        return ENCODERS[self.config.model.encoder].head_prefix

    @property
    def _names(self) -> tuple[str, ...]:
        """The name of each class, in order."""
        known = self.config.model.class_names or (() if self.config.data.paths else CLASS_NAMES)
        return datasets.all_names(known, self.classes)

    @property
    def _palette(self) -> np.ndarray:
        return palette(self.config.model.class_colours)

    # Data

    @cached_property
    def _collection(self) -> datasets.Collection:
        return datasets.open_collection(self.config.data, self.config.model)

    def settings_from_data(self) -> Mapping[str, Any]:
        found = self._collection
        settings: dict[str, Any] = {"model.classes": len(found.class_names)}
        settings |= found.split_settings()
        if found.matched and self.config.data.paths:
            names, options = found.matched.names, self.config.data
            # A run that is older than the key goes on reading its pictures as it did.
            if options.levels is None and options.listing == "deep":
                settings["data.levels"] = used_levels(datasets.files_of(found.train))
            settings["data.ignore_label"] = found.matched.ignore_label
            settings["model.class_names"] = names
            settings["model.class_colours"] = self.config.model.class_colours or colour_codes(
                names, found.matched.colours
            )
        return settings

    def settle_resume(self, stored: SegmentationConfig) -> Collection[str]:
        """Return the keys that may differ from the `stored` config on a resume.

        These are the colours, which affect no update, and keys that a run of an earlier release
        lacks or that this run leaves open. They are dotted, such as `model.class_colours`.
        """
        unknown = {
            "model.class_names": not stored.model.class_names,
            "data.ignore_label": stored.data.ignore_label is None,
            "data.levels": stored.data.levels is None,
            "init.exclude": self.config.init.exclude is None,
        }
        return ["model.class_colours", *(key for key, is_unknown in unknown.items() if is_unknown)]

    def fields(self) -> Mapping[str, Field]:
        """Return a crop's fields: `images`, `labels` and, if the model takes them, `superpixels`.

        `images` [H, W, 3] are RGB in 0-255. The others are int32 [H, W], and an ignored pixel's
        label is -1.
        """
        crop = self.config.data.crop
        fields = {"images": Field((*crop, 3), sent_as="uint8"), "labels": Field(crop, "int32")}
        return fields | ({"superpixels": Field(crop, "int32")} if self.superpixel_size else {})

    def training_data(self) -> Splits[datasets.Examples]:
        return datasets.training_splits(self._collection, self.config.data, self.superpixel_size)

    def evaluation_data(self) -> datasets.Examples:
        deep = self.config.data.model_copy(update={"listing": "deep"})
        found = datasets.open_collection(deep, self.config.model)
        scenes, training = (found.val, found.train) if found.val else (found.train, ())
        return datasets.Examples(found, scenes, self.config.data, self.superpixel_size, training)

    def without_trained(
        self, data: datasets.Examples, trained: datasets.Examples
    ) -> tuple[datasets.Examples | None, Sequence[str]]:
        seen = among(datasets.files_of(data.scenes), datasets.files_of(trained.scenes))
        if not seen.any():
            return data, ()
        rest, dropped = divided(data.scenes, seen)
        options, size = self.config.data, self.superpixel_size
        left = datasets.Examples(data.collection, rest, options, size, trained.scenes)
        return left if rest else None, [scene.name for scene in dropped]

    def check_data(self, quick: bool) -> DataReport:
        try:
            return check_collection(self._collection, self.superpixel_size, quick)
        except InputError as error:
            return DataReport(problems=[str(error)])

    # Training

    def tower(self, batch: Tensors, context: Context) -> TowerOutput:
        batch = _for_device(batch, context)
        network = Network(context, self.config.model, self.classes)
        maps = network.pyramid(batch["images"])
        labels, weights = batch["labels"], self._class_weights(batch)
        terms = {
            name: losses.scale_loss(logits, labels, weights, context.over_towers)
            for name, logits in maps.items()
        }
        if strength := self.config.model.weight_decay:
            terms["weight_decay"] = losses.weight_decay(network.kernels, strength)
        return _tower_output(terms, batch, maps["fused"], maps, self._palette)

    def groups(self) -> Sequence[Group]:
        head, rate = self._head, self.config.model.head_rate_multiplier
        return [
            Group("encoder"),
            Group("head_weights", [f"{head}*/weights"], rate),
            Group("head_biases", [f"{head}*/biases"], 2 * rate),
        ]

    def unfit_weights(self, weights: Arrays, stored: Mapping[str, Any] | None) -> Sequence[str]:
        """Return the head's name pattern if `weights` are for other classes, and otherwise [].

        `weights` is keyed by variable name, and `stored` is the config saved with them, as nested
        dicts, or None if they have none. The class counts must agree, and so must the names if both
        this config and `stored` give them.
        """
        shapes = [np.shape(weights[name]) for name in weights if name.startswith(self._head)]
        if not shapes or any(shape[-1:] != (self.classes,) for shape in shapes):
            return [f"{self._head}*"]
        ours = datasets.known_names(self.config.model_dump(), self.classes)
        theirs = datasets.known_names(stored, self.classes)
        if not (ours and theirs) or ours == theirs:
            return []
        outcome = "is not loaded" if self.config.init.exclude is None else "does not fit this run"
        warn(
            f"The starting weights' classes are {name_some(theirs, 4)}, and this run's are "
            f"{name_some(ours, 4)}, so their head {outcome}."
        )
        return [f"{self._head}*"]

    def pretrained_weights(self, source: str) -> Arrays | None:
        if (path := pretrained.find_safetensors(source)) is None:
            return None
        tensors = pretrained.read_safetensors(path)
        return pretrained.encoder_weights(tensors, self.config.model.encoder, source)

    # Using a trained model

    def signature(self) -> Signature:
        def build(inputs: Tensors, context: Context) -> Tensors:
            logits = self.infer(inputs, context)["logits"]
            return {"logits": logits, "labels": _classify(logits)}

        names = self._names
        notes: dict[str, Any] = {
            "class_names": names,
            "class_colours": colour_codes(
                names, dict(zip(names, self._palette.tolist(), strict=False))
            ),
            "ignore_label": self.config.data.ignore_label,
        }
        notes |= {"levels": levels} if (levels := self.config.data.levels) else {}
        return Signature("serving", self._inputs(), build, self._sample, notes)

    def evaluate(self, model: Model, data: datasets.Examples, most: int | None) -> Evaluation:
        indices = indices_to_score(len(data), most, self.config.validation)
        return metrics.evaluate(partial(self._segment, model), data, indices, self._protocol())

    def predict(
        self, model: Model, inputs: Sequence[Path], output: Path, iterations: int | None
    ) -> Sequence[Path]:
        segment = partial(self._segment, model, iterations=iterations)
        options = self.config.data
        return prediction.predict(
            segment,
            inputs,
            output,
            options,
            self.superpixel_size,
            Painter(self._names, self._palette),
        )

    def infer(self, inputs: Tensors, context: Context, iterations: int | None = None) -> Tensors:
        """Return `logits` [B, H, W, classes] for `images` [B, H, W, 3] of any size, RGB in 0-255.

        `iterations` must be None, because this model has no CRF.
        """
        if iterations is not None:
            raise InputError("--iterations sets a CRF's iterations, and this model has no CRF.")
        images = tf.cast(inputs["images"], tf.float32)
        fused = Network(context, self.config.model, self.classes).pyramid(images)["fused"]
        return {"logits": resize(fused, size_of(images))}

    def _class_weights(self, batch: Tensors) -> tf.Tensor | None:
        return losses.class_weights(batch["labels"], self.classes, self.config.model.loss_balance)

    def _protocol(self) -> str:
        """Return a sentence on how the model predicts, for the evaluation's report."""
        return "The logits are fused over scales and enlarged to the image's size."

    def _inputs(self) -> dict[str, tuple[tuple[int | None, ...], str]]:
        """Return the (shape, dtype) of each input of the inference graph, by name.

        They are `images` [B, H, W, 3] uint8 and, if the model takes them, `superpixels` [B, H, W]
        int32. B, H and W are None, for any size.
        """
        inputs: dict[str, tuple[tuple[int | None, ...], str]] = {
            "images": ((None, None, None, 3), "uint8")
        }
        if self.superpixel_size:
            inputs["superpixels"] = ((None, None, None), "int32")
        return inputs

    def _sample(self, rng: np.random.Generator) -> Arrays:
        """Return inputs for two synthetic scenes, on which an export can be verified.

        They are `images` [2, H, W, 3] and, if the model takes them, `superpixels` [2, H, W], at the
        size of a training crop.
        """
        numbers, crop = rng.integers(2**16, size=2), self.config.data.crop
        images, labels = zip(
            *(SyntheticScene("val", int(n), crop, self.classes).load() for n in numbers),
            strict=True,
        )
        cells = np.indices(crop) // 4
        superpixels = (cells[0] * crop[1] + cells[1]) * self.classes + np.stack(labels)
        sample = {"images": np.stack(images), "superpixels": superpixels.astype(np.int32)}
        return {name: sample[name] for name in self._inputs()}

    def _segment(self, model: Model, example: Arrays, iterations: int | None = None) -> Arrays:
        """Return `labels` [H, W], and with a CRF `labels_before_crf`, for one unbatched example.

        `example` has `images` [H, W, 3] uint8 RGB and, if the model takes them, `superpixels`
        [H, W]. `iterations` overrides `crf.iterations` unless it is None.
        """

        def build(inputs: Tensors, context: Context) -> Tensors:
            maps = self.infer(inputs, context, iterations)
            return {name.replace("logits", "labels"): _classify(x) for name, x in maps.items()}

        signature = Signature(f"labels after {iterations} iterations", self._inputs(), build)
        results = model.run(signature, {name: x[None] for name, x in example.items()})
        return {name: labels[0] for name, labels in results.items()}


class CrfFinetune(DeepLab):
    """The network and a CRF-RNN on top of it, trained end to end."""

    config_class = CrfFinetuneConfig

    @property
    def superpixel_size(self) -> int | None:
        return self.config.crf.superpixel_size if self.config.crf.superpixel_terms else None

    def tower(self, batch: Tensors, context: Context) -> TowerOutput:
        batch = _for_device(batch, context)
        logits = self.infer(batch, context)["logits"]
        terms = {
            "cross_entropy": losses.crf_loss(logits, batch["labels"], self._class_weights(batch))
        }
        return _tower_output(terms, batch, logits, {"logits": logits}, self._palette)

    def groups(self) -> Sequence[Group]:
        options = self.config.crf
        own = [Group("crf", [f"{crf.SCOPE}/*"], options.rate_multiplier)]
        return [*super().groups(), *(own if options.kind != "none" else [])]

    def convert_weights(self, weights: Arrays) -> Arrays:
        return pretrained.WithCompatibilityAlias(weights)

    def initial_weights(self) -> Arrays:
        options = self.config.crf
        if options.weights is None:
            return {}
        terms = len(options.superpixel_terms)
        return pretrained.read_keras_crf(options.weights, self.classes, terms)

    def infer(self, inputs: Tensors, context: Context, iterations: int | None = None) -> Tensors:
        """Return `logits` and, unless `crf.kind` is none, `logits_before_crf`: [B, H, W, classes].

        `inputs` has `images` [B, H, W, 3], RGB in 0-255, and `superpixels` [B, H, W] if the CRF
        needs them. `iterations` overrides `crf.iterations`.
        """
        options = self.config.crf
        images = tf.cast(inputs["images"], tf.float32)
        network = Network(context, self.config.model, self.classes)
        fused = options.refine == "fused"
        coarse = network.pyramid(images)["fused"] if fused else network.logits(images)
        before = resize(coarse, size_of(images))
        if options.kind == "none":
            if iterations is not None:
                warn("--iterations has no effect, because crf.kind is none.")
            return {"logits": before}
        if iterations is not None:
            options = options.model_copy(update={"iterations": iterations})
        superpixels = inputs.get("superpixels")
        if fused:
            refined = crf.crf_layer(context, options, before, images, superpixels)
        else:  # in training the images have the crop's size, and nothing is resized
            crop = self.config.data.crop
            resized = resize(coarse, crop), resize(images, crop)
            ids = None if superpixels is None else resize_indices(superpixels, crop)
            refined = resize(crf.crf_layer(context, options, *resized, ids), size_of(images))
        return {"logits": refined, "logits_before_crf": before}

    def _protocol(self) -> str:
        options, (height, width) = self.config.crf, self.config.data.crop
        source = "fused over scales" if options.refine == "fused" else "of one scale"
        if options.kind == "none":
            return f"The logits are {source}; there is no CRF."
        size = "the image's size" if options.refine == "fused" else f"{height}x{width}"
        return f"The logits are {source}, and the CRF ({options.kind}) refines them at {size}."


def _for_device(batch: Tensors, context: Context) -> Tensors:
    """Return `batch` with int64 labels on a GPU, which would do int32 arithmetic on the host."""
    return {**batch, "labels": tf.cast(batch["labels"], tf.int64)} if context.on_gpu else batch


def _classify(logits: tf.Tensor, dtype: tf.DType = tf.int32) -> tf.Tensor:
    """Return the most likely class [B, H, W] of `logits` [B, H, W, C]."""
    return tf.argmax(logits, 3, output_type=dtype)


def _coloured(labels: tf.Tensor, colours: np.ndarray) -> tf.Tensor:
    """Return `labels` [B, H, W] as uint8 RGB images, by the palette `colours` [256, 3]."""
    return tf.cast(tf.gather(colours.astype(np.float32), labels), tf.uint8)  # GPUs gather no uint8


def _tower_output(
    terms: Tensors, batch: Tensors, logits: tf.Tensor, outputs: Tensors, colours: np.ndarray
) -> TowerOutput:
    """Bundle the loss `terms` and `outputs` with the accuracy of `logits` and summary images.

    `terms` are scalars, by the names to log them under, and `outputs` become `TowerOutput.outputs`
    unchanged. `batch` has `images` [B, H, W, 3] and `labels` [B, H, W], and `logits` is
    [B, h, w, C]. The images show the batch's first example, with its labels in the palette
    `colours` [256, 3].
    """
    predicted = _classify(resize(logits[:1], size_of(batch["images"])), batch["labels"].dtype)
    summaries = {
        "image": tf.cast(batch["images"][:1], tf.uint8),
        "labels": _coloured(batch["labels"][:1] % len(colours), colours),
        "prediction": _coloured(predicted, colours),
    }
    accuracy = {"pixel_accuracy": losses.pixel_accuracy(logits, batch["labels"])}
    return TowerOutput(terms, accuracy, summaries, outputs=outputs)
