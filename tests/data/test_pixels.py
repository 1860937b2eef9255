import numpy as np
import pytest
import torch
from PIL import Image

from nbsrc import BadInput
from nbsrc.data.pixels import Format
from nbsrc.data.store import decoded_files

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
        ([np.full((9, 9), np.nan)], "floats from 0 to 1"),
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
