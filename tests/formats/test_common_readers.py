"""The text, image and KITTI readers that every stage uses."""

import numpy as np
import pytest
from PIL import Image

from graphkit import InputError
from graphkit.formats import images, kitti
from graphkit.formats.files import list_files
from graphkit.formats.text import read_lines, read_numbers, read_table
from graphkit.geometry.raycast import cast_rays


@pytest.mark.parametrize("seed", range(20))
def test_a_table_survives_any_way_of_saving_it(tmp_path, seed):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(3, 4)) * 10.0 ** rng.integers(-9, 9)
    separator = rng.choice([" ", "\t", ",", ", ", ";", "   ", "\u00a0"])
    ending = rng.choice(["\n", "\r\n", "\r", " \n\n", " # note\n"])
    text = "# heading\n" + "".join(separator.join(map(str, row)) + ending for row in table)
    encodings = ["utf-8", "utf-8-sig", "utf-16"]
    if text.isascii():
        encodings.append("cp1252")
    (tmp_path / "t").write_bytes(text.encode(rng.choice(encodings)))
    np.testing.assert_array_equal(read_table(tmp_path / "t", 4), table)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,5 2,5", "'1,5' has a decimal comma"),
        ("1,5;2,5", "decimal comma"),
        ("1,5", "decimal comma"),
        ("1,234.5", "'1,234.5' may be one number or several"),
        ("7 1,234.5", "thousands marks"),
        ("-1.234,5", "thousands marks"),
        ("1,234,567", "thousands marks"),
        ("1,234.5e3", "thousands marks"),
        ("1,234.", "thousands marks"),
        ("1 2 3", "expected 2 numbers, found 3"),
        ("x y", "'x' is not a number"),
        ("1 nan", "not a finite number"),
    ],
)
def test_an_ambiguous_line_is_named(tmp_path, line, message):
    (tmp_path / "t.txt").write_text(f"1 2\n\n{line}\n")
    with pytest.raises(InputError, match=f"t.txt, line 3: .*{message}"):
        read_table(tmp_path / "t.txt", 2)


@pytest.mark.parametrize(
    ("line", "numbers"),
    [
        ("585,585,320,240", [585, 585, 320, 240]),
        ("525.0,525.0,319.5,239.5", [525, 525, 319.5, 239.5]),
        ("1, 234.5", [1, 234.5]),
        ("0,234.5", [0, 234.5]),
    ],
)
def test_commas_that_cannot_mark_thousands_separate(tmp_path, line, numbers):
    (tmp_path / "t.txt").write_text(line)
    assert read_numbers(tmp_path / "t.txt").tolist() == numbers


def test_three_groups_are_three_numbers_where_three_are_due(tmp_path):
    (tmp_path / "t.txt").write_text("100,200,300\n525,525,319.5")
    assert read_table(tmp_path / "t.txt", 3).tolist() == [[100, 200, 300], [525, 525, 319.5]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_empty_file_has_no_lines_and_no_warning(tmp_path, caplog, encoding):
    (tmp_path / "t.txt").write_bytes("".encode(encoding))
    assert (read_lines(tmp_path / "t.txt"), caplog.text) == ([], "")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_names_keep_their_letters(tmp_path, encoding):
    (tmp_path / "t.txt").write_bytes("caf\u00e9\nStra\u00dfe \u20ac".encode(encoding))
    assert [line.text for line in read_lines(tmp_path / "t.txt")] == [
        "caf\u00e9",
        "Stra\u00dfe \u20ac",
    ]


@pytest.mark.parametrize("line", [b"caf\xe9", "caf\u00e9 # r".encode() + b"\xe9sum\xe9"])
def test_a_legacy_encoding_is_refused_and_not_guessed(tmp_path, line):
    (tmp_path / "t.txt").write_bytes(b"road\n" + line)
    with pytest.raises(InputError, match=r"t.txt .* line 2 has the byte 0xE9. Save it as UTF-8"):
        read_lines(tmp_path / "t.txt")


@pytest.mark.parametrize(
    "content",
    [
        b"road\x81\x8d\n",
        b"# a\rroad\x81",
        "1 2".encode("utf-16-le"),
        images.encode_png(np.eye(4, dtype="u1")),
    ],
)
def test_what_cannot_be_decoded_is_refused_with_the_remedy(tmp_path, content):
    (tmp_path / "t.txt").write_bytes(content)
    with pytest.raises(InputError, match=r"t\.txt is not a text file.*Save it as UTF-8"):
        read_lines(tmp_path / "t.txt")


def test_listing_is_in_natural_order_without_stray_files(tmp_path):
    for name in ("f 10.PNG", "f 2.png", "F 3.jpg", "._f 2.png", ".DS_Store", "Thumbs.db"):
        (tmp_path / name).touch()
    listed = list_files(tmp_path, images.IMAGE_SUFFIXES)
    assert [file.name for file in listed] == ["f 2.png", "F 3.jpg", "f 10.PNG"]


def test_every_kind_of_png_reads_as_the_same_colours(tmp_path):
    grey = np.arange(12, dtype=np.uint8).reshape(3, 4) * 20
    pictures = [Image.fromarray(grey).convert(mode) for mode in ("L", "LA", "P", "RGB", "RGBA")]
    for picture in (*pictures, Image.fromarray(grey.astype(np.uint16) * 257)):
        picture.save(tmp_path / "a.png")
        np.testing.assert_array_equal(images.read_rgb(tmp_path / "a.png"), np.dstack([grey] * 3))


def test_cut_and_oversized_images_are_refused_by_name(tmp_path):
    whole = images.encode_png(np.random.default_rng(0).integers(0, 255, (40, 40, 3), np.uint8))
    (tmp_path / "cut.png").write_bytes(whole[:2000])
    with pytest.raises(InputError, match=r"cut\.png is damaged"):
        images.read_rgb(tmp_path / "cut.png")
    Image.new("1", (9000, 9000)).save(tmp_path / "vast.png")
    with pytest.raises(InputError, match=r"vast\.png has more than 64,000,000 pixels"):
        images.read_rgb(tmp_path / "vast.png")


def test_kitti_files_name_what_is_wrong(tmp_path):
    (tmp_path / "calib.txt").write_text(
        "calib_time: 09-Jan-2012 13:57:47\nR0_rect 1 2 3 4\nP2: 1 2\n"
    )
    calibration = kitti.Calibration(tmp_path / "calib.txt")
    assert calibration.matrix("R0_rect", 2, 2).tolist() == [[1, 2], [3, 4]]
    with pytest.raises(InputError, match="line 3: expected 12 numbers"):
        calibration.matrix("P2", 3, 4)
    with pytest.raises(InputError, match="no line 'Tr:'"):
        calibration.matrix("Tr", 3, 4)
    (tmp_path / "scan.bin").write_bytes(bytes(20))
    with pytest.raises(InputError, match="20 bytes, which is not a multiple of 16"):
        kitti.read_scan(tmp_path / "scan.bin")


def test_rays_hit_the_nearest_face_of_a_turned_box_or_else_the_room():
    turned = np.array([[1, -1, 0], [1, 1, 0], [0, 0, np.sqrt(2)]]) / np.sqrt(2)
    hits = cast_rays(
        np.array([0, 0.2, 0]),
        np.array([[1.0, 0, 0], [-2, 0, 0], [0, 0, 1]]),
        np.array([[0, 0, 0], [5, 0, 0]]),
        np.array([[10, 10, 3], [1, 1, 1]]),
        np.stack([np.eye(3), turned]),
    )
    np.testing.assert_allclose(hits.distance, [5 - np.sqrt(2) + 0.2, 5, 3], rtol=1e-6)
    assert (hits.box.tolist(), hits.axis.tolist()) == ([1, 0, 0], [1, 0, 2])
