import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

from nbsrc import BadInput, ImageFolder
from nbsrc.data.pixels import Format
from nbsrc.data.store import decoded_files, deep_ranges
from nbsrc.runs.recipe import resolve

FORMAT = Format(16, 3)


@pytest.mark.parametrize(
    ("mode", "colour", "name", "expected"),
    [
        ("L", 100, "grey.png", (100, 100, 100)),
        ("1", 1, "bits.bmp", (255, 255, 255)),
        ("I;16", 100 * 257, "deep.tif", (100, 100, 100)),
        ("F", 0.2, "float.tif", (51, 51, 51)),
        ("RGB", (200, 100, 0), "photo.JPG", (200, 100, 0)),
        ("CMYK", (255, 0, 0, 0), "print.jpg", (0, 255, 255)),
        ("RGBA", (255, 0, 0, 51), "faint.png", (255, 204, 204)),
        ("LA", (0, 0), "clear.png", (255, 255, 255)),
    ],
)
def test_any_kind_of_file_keeps_its_colour_over_white(tmp_path, mode, colour, name, expected):
    Image.new(mode, (37, 90), colour).save(tmp_path / name)
    pixels = FORMAT.read(tmp_path / name)
    assert pixels.shape == (3, 16, 16)
    np.testing.assert_allclose(pixels[:, 8, 8], expected, atol=2)  # JPEG rounds.


def test_a_phones_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # The stored left side is the scene's top.
    Image.fromarray(np.indices((32, 64))[1] < 32).save(tmp_path / "a.jpg", exif=exif)
    pixels = FORMAT.read(tmp_path / "a.jpg")
    assert pixels[:, :6].min() > 240
    assert pixels[:, 10:].max() < 15


def test_files_pil_images_and_arrays_give_the_same_pixels(tmp_path):
    array = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
    Image.fromarray(array).save(path := tmp_path / "a.png")
    first = torch.from_numpy(array).permute(2, 0, 1) / 255
    stack = FORMAT.stack([path, str(path), Image.fromarray(array), array, array / 255, first])
    assert (stack == array.transpose(2, 0, 1)).all()


@pytest.mark.parametrize(
    ("images", "words"),
    [
        ([np.full((9, 9), 200.0)], "floats from 0 to 1"),
        ([np.full((9, 9), np.nan)], "NaN"),
        ([np.full((9, 9), 4000, np.uint16)], "which value is white"),
        (np.zeros((16, 16, 3)), "Each image in the list"),
        ([None], "Each image in the list"),
        ([], "Give a list"),
        (["nowhere.png"], "nowhere.png"),
    ],
)
def test_what_is_no_list_of_images_is_refused(images, words):
    with pytest.raises(BadInput, match=words):
        FORMAT.stack(images)


def test_a_changed_file_is_decoded_again(tmp_path):
    seen = []
    for grey in (10, 20):
        Image.new("L", (20, 20), grey).save(tmp_path / "a.bmp")
        seen.append(decoded_files([tmp_path / "a.bmp"], FORMAT))
    assert [images.pixels.max() for images in seen] == [10, 20]
    assert seen[0].checksum != seen[1].checksum


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("mode", Image.MODES)
def test_every_mode_of_pillow_gives_the_same_picture(mode, channels):
    grey = np.uint8(255) * (np.indices((16, 16)).sum(0) % 5 == 0)
    if mode.startswith("I;16"):
        image = Image.frombytes(mode, (16, 16), (grey * np.uint16(257)).tobytes())
    elif mode == "F":
        image = Image.fromarray(grey / np.float32(255))
    else:
        way = {"La": "LA", "RGBa": "RGBA", "LAB": "RGB", "PA": "P"}.get(mode, "L")
        image = Image.fromarray(grey).convert(way).convert(mode)
    assert image.mode == mode
    np.testing.assert_allclose(Format(16, channels).stack(image)[0], [grey] * channels, atol=2)


def seen(folder, images, suffix="tif"):
    """The images as a model gets them, where they make up a folder."""
    files = [folder / f"{place}.{suffix}" for place in range(len(images))]
    for file, image in zip(files, images, strict=True):
        Image.fromarray(image).save(file)
    return decoded_files(files, Format(16, 1, ranges=deep_ranges(files))).pixels[:, 0] / 255


RAMP = np.arange(256).reshape(16, 16)


@pytest.mark.parametrize(
    ("kind", "low", "step"),
    [
        ("uint16", 0, 257),
        ("uint16", 30_000, 1),
        (">u2", 0, 16),
        ("int32", 0, 1),
        ("int32", -1000, 7),
        ("int32", 2**30, 1),
        ("float32", 0, 1 / 255),
        ("float32", 0, 1),
        ("float32", -3e-6, 1e-8),
    ],
)
def test_deep_images_fill_their_range_and_a_dark_one_stays_darker(tmp_path, kind, low, step):
    images = [(low + step * ramp).astype(kind) for ramp in (RAMP, RAMP // 2)]
    if (kind, step) == (">u2", 16):
        assert images[0].max() < 2**12  # As a 12-bit camera stores them.
    np.testing.assert_allclose(seen(tmp_path, images), [RAMP / 255, RAMP // 2 / 255], atol=1e-5)


def test_each_type_has_its_own_range_and_a_faint_image_keeps_every_level(tmp_path):
    faint, *others = seen(
        tmp_path, [np.uint16(RAMP), np.uint16(RAMP * 257), np.int32(RAMP), np.uint8(RAMP)]
    )
    np.testing.assert_allclose(others, [RAMP / 255] * 3, atol=1e-6)
    np.testing.assert_allclose(faint, RAMP / 65535, rtol=1e-5)


def test_a_float_file_with_gaps_is_named(tmp_path):
    with pytest.raises(BadInput, match=r"1\.tif .*NaN"):
        seen(tmp_path, [np.float32(RAMP), np.float32(np.where(RAMP, 1, np.nan))])


def png(values):
    """16-bit channels, which Pillow cannot write, as the PNG specification lays them out."""

    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    kind = {2: 4, 3: 2, 4: 6}[values.shape[2]]
    header = struct.pack(">IIBBBBB", 16, 16, 16, kind, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    parts = b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts))


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_16_bit_colour_keeps_its_low_byte(tmp_path, channels):
    colours = [RAMP] if channels == 2 else [RAMP, RAMP.T, 255 - RAMP]
    alpha = [] if channels == 3 else [np.where(RAMP == 100, 0, 65535)]
    (file := tmp_path / "a.png").write_bytes(png(np.dstack([200 + c for c in colours] + alpha)))
    expected = np.where((RAMP == 100) & bool(alpha), 255, np.broadcast_to(colours, (3, 16, 16)))
    form = Format(16, 3, ranges=deep_ranges([file]))
    np.testing.assert_allclose(form.stack([file, Image.open(file)]), [expected] * 2, atol=1e-3)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_deep_image_is_turned_upright_too(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.uint16(RAMP * 257)).save(file := tmp_path / f"a.{suffix}", exif=exif)
    np.testing.assert_array_equal(FORMAT.read(file)[0], np.rot90(RAMP, -1))


@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_on_a_clear_ground_stays_visible(ink):
    drawn = RAMP % 3 == 0
    image = Image.fromarray(np.uint8(np.dstack([np.full_like(RAMP, ink), 255 * drawn])))
    np.testing.assert_array_equal(FORMAT.convert(image)[0], np.where(drawn, ink, 255 - ink))


def test_new_images_are_scaled_as_the_folders_own_were(tmp_path):
    for task, label, shot in np.ndindex(2, 2, 2):
        (place := tmp_path / f"{task}" / f"{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint16(1000 + 2 * RAMP)).save(place / f"{shot}.png")
    problem = resolve(ImageFolder(tmp_path, size=16, channels=1), "maml").learner().problem
    half = np.uint16(1000 + RAMP)
    for inputs in problem.inputs([half, half.astype(int), Image.fromarray(half), RAMP / 510]):
        np.testing.assert_allclose(inputs[0], RAMP / 510, atol=1e-6)
