"""Video files as cameras write them."""

import sys
import wave
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from graphkit import InputError
from graphkit.stages.deepv2d.data.readers.movie import Movie
from support.cli import graphkit
from support.videos import encode, save_frames, walk

#: Each quarter has its own colour.
QUARTERS = np.uint8([[[220, 30, 30], [30, 220, 30]], [[30, 30, 220], [220, 220, 220]]])
PICTURE = QUARTERS.repeat(16, 0).repeat(32, 1)


def read(path):
    movie = Movie(path)
    return movie, list(movie.frames(movie.size))


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_frames_are_upright_as_a_player_shows_them(tmp_path, degrees, mirrored):
    movie, frames = read(encode(tmp_path / "a.mov", [PICTURE] * 2, turn=(degrees, mirrored)))
    shown = np.rot90(PICTURE, degrees // 90)[:, :: -1 if mirrored else 1]
    assert movie.size == shown.shape[:2]
    assert np.abs(frames[1].image - shown.astype(int)).mean() < 6


@pytest.mark.parametrize("name", ["a.mp4", "b c.MKV", "http:x.mov"])
def test_uneven_times_are_kept(tmp_path, name):
    times = [0.5, 0.52, 0.6, 0.9, 0.93]
    movie, frames = read(encode(tmp_path / name, [PICTURE] * 5, times))
    assert [frame.time for frame in frames] == pytest.approx([0, 0.02, 0.1, 0.4, 0.43], abs=1e-3)
    assert movie.damage is None


def test_a_bare_stream_without_times_counts_them_from_its_rate(tmp_path):
    movie, frames = read(encode(tmp_path / "a.h264", [PICTURE] * 4))
    steps = np.diff([frame.time for frame in frames])
    assert len(steps) == 3 and steps.min() > 0 and np.ptp(steps) < 1e-6 and movie.damage is None


@pytest.mark.parametrize("kept", [0.7, 0.85])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_truncated_file_gives_its_first_frames_and_says_so(tmp_path, name, kept):
    options = {"movflags": "faststart"} if name == "a.mp4" else {}
    path = encode(
        tmp_path / name, walk()[1], codec="mpeg4" if "avi" in name else "libx264", **options
    )
    movie, whole = read(path)
    assert len(whole) == 24 and movie.damage is None
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    movie, frames = read(path)
    assert 4 < len(frames) < 24 and "truncated" in movie.damage
    np.testing.assert_array_equal(frames[3].image, whole[3].image)


def test_what_is_no_video_is_named(tmp_path, monkeypatch):
    whole = encode(tmp_path / "whole.mp4", walk()[1])
    (tmp_path / "cut.mp4").write_bytes(whole.read_bytes()[:9000])
    (tmp_path / "empty.mp4").touch()
    with wave.open(str(tmp_path / "sound.wav"), "w") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000))
    for name, said in {
        "cut.mp4": "truncated",
        "empty.mp4": "cannot be opened",
        "sound.wav": "no video",
    }.items():
        with pytest.raises(InputError, match=f"{name}.*{said}"):
            Movie(tmp_path / name)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(InputError, match="pip install 'av"):
        Movie(whole)


def test_a_playlist_that_was_cut_off_is_refused_at_once(tmp_path):
    whole = encode(tmp_path / "whole.m3u8", walk()[1])
    assert len(list(Movie(whole).frames((120, 160)))) == 24
    (tmp_path / "cut.m3u8").write_text(whole.read_text().replace("#EXT-X-ENDLIST", ""))
    (tmp_path / "master.m3u8").write_text("#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\r\ncut.m3u8\r\n")
    (tmp_path / "joined.ffconcat").write_text("ffconcat version 1.0\nfile 'cut.m3u8'\n")
    for name in ("cut.m3u8", "master.m3u8", "joined.ffconcat"):
        with pytest.raises(InputError, match=r"cut\.m3u8 .* cut off.*#EXT-X-ENDLIST"):
            Movie(tmp_path / name)


@pytest.mark.parametrize(("height", "width"), [(18, 32), (2, 2), (640, 8)])
def test_frames_too_small_to_track_are_refused(tmp_path, height, width):
    frames = [np.resize(image, (height, width, 3)) for image in walk()[1][:4]]
    for given in (encode(tmp_path / "tiny.mp4", frames), save_frames(tmp_path / "tiny", frames)):
        said = graphkit("predict", "rooms", given, "--output", tmp_path / "out", status=2).stderr
        assert f"{given} are {width}x{height}, too small" in said
    assert not (tmp_path / "out").exists()


def joined(path, *parts):
    """Write a bare H.264 stream whose `parts`, each a list of images, may differ in size."""
    path.write_bytes(b"".join([encode(path, images).read_bytes() for images in parts]))
    return path


@pytest.mark.parametrize("later", [(16, 32), (96, 192)])
def test_a_change_of_resolution_keeps_the_first_size(tmp_path, later):
    other = np.array(Image.fromarray(PICTURE).resize(later[::-1], Image.Resampling.NEAREST))
    movie, frames = read(joined(tmp_path / "call.h264", [PICTURE] * 3, [other] * 2))
    assert len(frames) == 5 and movie.damage is None
    assert np.abs(frames[4].image - PICTURE.astype(int)).mean() < 12


def test_a_change_of_shape_is_refused_with_both_sizes_and_the_place(tmp_path):
    path = joined(tmp_path / "call.h264", [PICTURE] * 6, [np.rot90(PICTURE)] * 2)
    time = 6 / float(av.open(str(path)).streams.video[0].guessed_rate)
    with pytest.raises(InputError, match=f"64x32 to 32x64 at {time:.2f} s.*-segment_frames 6"):
        read(path)


def bars(shift):
    """Return a grey picture [96, 128] of upright bars, moved `shift` pixels to the left."""
    row = 128 + 90 * np.sin((np.arange(128) + shift) / 5) * np.cos((np.arange(128) + shift) / 17)
    return np.tile(row, (96, 1)).astype(np.uint8)


def interlace(path, count, codec, flags, first_row):
    """Write frames whose second field is 4 pixels later than the one that has `first_row`."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, {"crf": "10", "b": "5M", **flags})
        stream.height, stream.width = bars(0).shape
        graph = av.filter.Graph()
        graph.link_nodes(
            graph.add_buffer(width=128, height=96, format="yuv420p", time_base=Fraction(1, 25)),
            graph.add("setfield", ("tff", "bff")[first_row] if flags else "prog"),
            graph.add("buffersink"),
        ).configure()
        for number in range(count):
            woven = bars(8 * number + 4)
            woven[first_row::2] = bars(8 * number)[first_row::2]
            frame = av.VideoFrame.from_ndarray(np.dstack([woven] * 3), "rgb24")
            frame.pts = number
            graph.vpush(frame.reformat(format="yuv420p"))
            container.mux(stream.encode(graph.vpull()))
        container.mux(stream.encode(None))
    return path


@pytest.mark.parametrize(
    ("name", "codec", "flags", "first_row"),
    [
        ("top.mp4", "libx264", {"flags": "+ildct+ilme"}, 0),
        ("bottom.ts", "mpeg2video", {"flags": "+ildct+ilme"}, 1),
        ("unflagged.mp4", "libx264", {}, 0),
    ],
)
def test_interlaced_frames_show_their_first_field_without_combing(
    tmp_path, name, codec, flags, first_row
):
    path = interlace(tmp_path / name, 6, codec, flags, first_row)

    def combing(image):
        """The bars are upright, so any difference between rows is combing."""
        return np.abs(np.diff(image.astype(int), axis=0)).mean()

    with av.open(str(path)) as container:
        assert combing(next(container.decode(video=0)).to_ndarray(format="rgb24")) > 20
    movie, frames = read(path)
    assert [frame.time for frame in frames] == pytest.approx(np.arange(6) / 25)
    for number, frame in enumerate(frames):
        assert combing(frame.image) < 2
        assert np.abs(frame.image[..., 1] - bars(8 * number).astype(int)).mean() < 4
    again = list(movie.frames(movie.size))
    np.testing.assert_array_equal([f.image for f in again], [f.image for f in frames])


def test_progressive_frames_with_fine_detail_are_left_as_they_are(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (4, 48, 64, 3), np.uint8)
    path = encode(tmp_path / "a.mp4", noise)
    with av.open(str(path)) as container:
        plain = [
            frame.to_ndarray(format="rgb24", interpolation="AREA")
            for frame in container.decode(video=0)
        ]
    np.testing.assert_array_equal([frame.image for frame in read(path)[1]], plain)
