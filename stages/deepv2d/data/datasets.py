"""Finding training and validation clips under the paths that a config names."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from graphkit import InputError, warn
from graphkit.data import among, choose_held_out, divided, hold_out, name_groups
from graphkit.errors import name_some
from graphkit.formats.files import list_files, list_folders
from graphkit.formats.text import read_lines
from graphkit.formats.tfrecord import RecordFile
from graphkit.stages.deepv2d.data.clips import Clips
from graphkit.stages.deepv2d.data.readers.kitti_raw import KittiVideo
from graphkit.stages.deepv2d.data.readers.partial_recordings import PartialVideo, WholeRecordings
from graphkit.stages.deepv2d.data.readers.recordings import (
    Stretch,
    UnusableError,
    Video,
    VideoClips,
)
from graphkit.stages.deepv2d.data.readers.records import Record, RecordClips
from graphkit.stages.deepv2d.data.readers.rgbd import (
    PlainVideo,
    ScanNetVideo,
    SevenScenesVideo,
    TumVideo,
)
from graphkit.stages.deepv2d.data.readers.test_sets import KittiTest, find_test_set, test_file_in
from graphkit.stages.deepv2d.options import DeepV2DConfig
from graphkit.stages.deepv2d.synthetic.boxes import SyntheticClips
from graphkit.stages.deepv2d.synthetic.cluttered import ClutteredClips

_LAYOUTS = (TumVideo, ScanNetVideo, KittiVideo, PartialVideo, PlainVideo, SevenScenesVideo)
_RECORD_SUFFIXES = (".tfrecords", ".tfrecord")
_LIST_SUFFIXES = (".txt", ".list", ".lst")
_VALIDATION_FOLDERS = ("val", "valid", "validation")
_SEARCH_DEPTH = 3
_SEQUENCES_IN_A_BLOCK = 1


@dataclass
class Sources:
    """The recordings and TFRecord records of one split."""

    stretches: list[Stretch] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.stretches or self.records)

    @property
    def videos(self) -> list[Video]:
        return list(dict.fromkeys(stretch.video for stretch in self.stretches))

    def clips(self, config: DeepV2DConfig, training: bool) -> Clips:
        """Return the sources as a data set. Raise `InputError` if they mix frames and records.

        With `training`, its examples are augmented at random.
        """
        if self.stretches and self.records:
            raise InputError(
                f"{self.records[0][0].path} holds TFRecords and {self.videos[0].folder} frames. "
                "Give --data one kind or the other."
            )
        if self.records:
            return RecordClips(config, training, self.records)
        return VideoClips(config, training, self.stretches)

    def for_scoring(self, config: DeepV2DConfig) -> Clips:
        """Like `clips`, but keep recordings that only `evaluate --sequence` can score."""
        if not self.records and any(video.clip_refusal for video in self.videos):
            return WholeRecordings(config, self.stretches)
        return self.clips(config, False)


class Catalogue:
    """The data that a config names, listed once and sorted into `train` and `val`.

    A data set's own split is followed, unless `data.val_paths` gives other validation data.
    """

    def __init__(self, config: DeepV2DConfig) -> None:
        self._unit_is_unset = config.model.metres_per_unit is None
        self._videos: dict[Path, Video] = {}
        self._unusable: list[tuple[Path, UnusableError]] = []
        self.train, self.val = Sources(), Sources()
        self._test_set = find_test_set(config)
        for path in () if self._test_set else config.data.paths:
            # Validation data named by the user replaces the data set's own.
            self._add(path, self.train, Sources() if config.data.val_paths else self.val)
        for path in config.data.val_paths:
            rest, own = Sources(), Sources()
            self._add(path, rest, own)
            self.val.stretches += (own or rest).stretches
            self.val.records += (own or rest).records
        self._warn_of_gaps()

    def settings(self) -> dict[str, float]:
        """Return the config values that the data implies: a unit of 10 m for KITTI, if none is set.

        Street scenes are about ten times as deep as indoor ones.
        """
        streets = any(isinstance(v, KittiVideo) for v in self.train.videos + self.val.videos)
        streets |= isinstance(self._test_set, KittiTest)
        return {"model.metres_per_unit": 10.0} if streets and self._unit_is_unset else {}

    def splits(self, config: DeepV2DConfig) -> tuple[Clips, Clips | None]:
        """Return training clips and validation clips, or None if none can be held out."""
        train, val = self.train, self.val
        if self._test_set:
            raise InputError(
                f"The data is {self._test_set.title}, which only `graphkit evaluate` reads."
            )
        if not config.data.paths:
            synthetic = synthetic_clips(config, training=False)
            return synthetic_clips(config, True), val.clips(config, False) if val else synthetic
        if not train:
            raise InputError(f"{config.data.paths[0]} holds validation data and no training data.")
        if not val:
            train, val = _hold_out(train, config)
        return train.clips(config, True), val.clips(config, False) if val else None

    def for_evaluation(self, config: DeepV2DConfig) -> Clips:
        """Return the clips to score: a published test set, the validation split, or else all data.

        Without any data paths, they are the synthetic validation clips.
        """
        if self._test_set:
            return self._test_set.with_config(config)
        sources = self.val or self.train
        return sources.for_scoring(config) if sources else synthetic_clips(config, False)

    def _warn_of_gaps(self) -> None:
        """Warn of the sequences and frames that were skipped for lack of depth or poses."""
        for lacks in dict.fromkeys(error.lacks for _, error in self._unusable):
            names = [folder.name for folder, error in self._unusable if error.lacks == lacks]
            warn(
                f"Skipped {len(names)} of {len(self._videos) + len(self._unusable)} sequences, "
                f"which have no {lacks}: {name_some(names, 3)}."
            )
        for lacks, count in sum((video.gaps for video in self._videos.values()), Counter()).items():
            names = [video.folder.name for video in self._videos.values() if video.gaps[lacks]]
            warn(f"Skipped {count} frames without {lacks}, in {name_some(names, 3)}.")

    def _add(self, path: Path, train: Sources, val: Sources) -> None:
        """Add the folder, list file or TFRecord file at `path` to `train`, or raise `InputError`.

        What the data set itself marks as validation or test data goes to `val`.
        """
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path given as --data.")
        if path.is_file() and path.suffix.lower() in _LIST_SUFFIXES:
            self._add_listed(path, train)
        elif path.is_file():
            _add_records(path, train)
        elif not self._search(path, train, val, _SEARCH_DEPTH):
            if self._unusable:
                raise self._unusable[-1][1]
            if file := test_file_in(path):
                raise InputError(f"{path} holds a published test set. Give {file} as --data.")
            raise InputError(
                f"{path} holds no data that DeepV2D reads: TUM RGB-D, 7-Scenes, a ScanNet export, "
                "KITTI raw, .tfrecords files, or a plain folder with images/, depth/, poses.txt "
                "and intrinsics.txt."
            )

    def _search(self, folder: Path, train: Sources, val: Sources, depth: int) -> bool:
        """Add the data in `folder` and up to `depth` levels below. Return whether there was any."""
        try:
            video = self._video(folder)
        except UnusableError as error:
            self._unusable.append((folder, error))
            return False
        if video:
            train.stretches.append(Stretch.of(video))
            return True
        files = list_files(folder, _RECORD_SUFFIXES)
        for file in files:
            words = re.split(r"[^a-z]+", file.stem.lower())
            _add_records(file, val if {*words} & {*_VALIDATION_FOLDERS, "test"} else train)
        found = bool(files)
        held_out = _test_sequences(folder) | {*_VALIDATION_FOLDERS, "test"}
        for child in list_folders(folder) if depth else []:
            found |= self._search(
                child, val if child.name.lower() in held_out else train, val, depth - 1
            )
        return found

    def _add_listed(self, path: Path, sources: Sources) -> None:
        """Add what a list file names: on each line a sequence, TFRecord file or keyframe image."""
        keyframes: dict[Video, list[int]] = {}
        places: dict[Video, dict[str, int]] = {}
        if not (lines := read_lines(path)):
            raise InputError(f"{path} is empty. List one sequence or keyframe image per line.")
        for line in lines:
            entry = path.parent / line.text.strip('"').replace("\\", "/")
            if not entry.exists():
                raise line.error(f"{entry} does not exist. Paths count from the list's folder.")
            if entry.is_dir() or entry.suffix.lower() in _RECORD_SUFFIXES:
                self._add(entry, sources, sources)
                continue
            video = next(filter(None, map(self._video, entry.parents[:_SEARCH_DEPTH])), None)
            if video and video not in places:
                places[video] = {video.images[i].name: i for i in Stretch.of(video).keyframes}
            if not video or entry.name not in places[video]:
                raise line.error(f"{entry} is not a sequence's image with depth and a pose.")
            keyframes.setdefault(video, []).append(places[video][entry.name])
        for video, frames in keyframes.items():
            sources.stretches.append(Stretch(video, range(len(video.images)), frames))

    def _video(self, folder: Path) -> Video | None:
        """Return the recording in `folder`, listed only once, or None if no layout fits."""
        key = folder.resolve()
        if key not in self._videos:
            layout = next((layout for layout in _LAYOUTS if layout.recognises(folder)), None)
            if layout is None:
                return None
            self._videos[key] = layout(folder)
        return self._videos[key]


def synthetic_clips(config: DeepV2DConfig, training: bool) -> Clips:
    """Return the training or validation clips of the built-in data that `data.synthetic` names."""
    kind = ClutteredClips if config.data.synthetic == "cluttered" else SyntheticClips
    return kind(config, training)


def _add_records(path: Path, sources: Sources) -> None:
    file = RecordFile(path)
    if not len(file):
        raise InputError(f"{path} is empty. Write it again, or remove it.")
    sources.records += [(file, index) for index in range(len(file))]


def _test_sequences(folder: Path) -> set[str]:
    """Return the subfolders that a 7-Scenes TestSplit.txt in `folder` names, such as 'seq-03'."""
    names = set()
    for file in list_files(folder, ["testsplit.txt"]):
        for line in read_lines(file):
            if not (match := re.fullmatch(r"seq(?:uence)?-?([0-9]+)", line.text.lower())):
                raise line.error(f"expected a name such as sequence3, found '{line.text[:40]}'.")
            names.add(f"seq-{int(match[1]):02}")
    return names


def _hold_out(sources: Sources, config: DeepV2DConfig) -> tuple[Sources, Sources]:
    """Split `sources` into training and validation, holding out a fifth.

    That is a fifth of the sequences if there are many, with numbered takes of one scene on one
    side. Otherwise it is the end of each, at least a clip long. Records are never held out: they
    are shuffled, overlapping clips, so any of them shares frames with the rest.
    """
    train, val, frames = Sources(), Sources(), config.model.frames
    train.records = sources.records
    stretches, block = sources.stretches, config.data.split_block or _SEQUENCES_IN_A_BLOCK
    scenes = name_groups([stretch.video.folder for stretch in stretches], len(stretches) // 3)
    kept, held = divided(stretches, choose_held_out(len(stretches), block, groups=scenes))
    if held:
        train.stretches, val.stretches = kept, held
        return train, val
    for stretch in kept:
        head, tail = (_part(stretch, span) for span in hold_out(stretch.span, fewest_held=frames))
        if head.keyframes and tail.keyframes:
            train.stretches.append(head)
            val.stretches.append(tail)
        else:
            train.stretches.append(stretch)
    return train, val


def without_trained(data: Clips, trained: Clips) -> tuple[Clips | None, list[str]]:
    """Return `data` without the sequences or records that `trained` draws on, and their names.

    The first result is None if nothing is left.
    """
    if isinstance(data, VideoClips | WholeRecordings) and isinstance(trained, VideoClips):
        frames = [frame for stretch in trained.stretches for frame in _frame_files(stretch)]
        own = [_frame_files(stretch) for stretch in data.stretches]
        seen = among([frame for files in own for frame in files], frames)
        parts = np.split(seen, np.cumsum([len(files) for files in own])[:-1])
        rest, dropped = divided(data.stretches, np.array([part.any() for part in parts]))
        left, names = Sources(stretches=rest), [str(stretch.video.folder) for stretch in dropped]
    elif isinstance(data, RecordClips) and isinstance(trained, RecordClips):
        paths = list(dict.fromkeys(file.path for file, _ in data.records))
        _, used = divided(paths, among(paths, {file.path for file, _ in trained.records}))
        left = Sources(records=[record for record in data.records if record[0].path not in used])
        names = [str(path) for path in used]
    else:
        return data, []
    if not names:
        return data, []
    return left.for_scoring(data.config) if left else None, names


def _frame_files(stretch: Stretch) -> list[Path]:
    return [stretch.video.images[frame] for frame in stretch.span]


def _part(stretch: Stretch, span: range) -> Stretch:
    """Return `stretch` cut down to the frames of `span`."""
    keyframes: Sequence[int] = [frame for frame in stretch.keyframes if frame in span]
    return Stretch(stretch.video, span, keyframes)
