"""Images with more than a byte for each value: 16-bit, 32-bit and float ones.

Such a file does not say which value is white. A camera may fill 12 of its 16 bits, and a scan may
hold negative numbers. So the range is taken from all of a folder's images of that type together,
which keeps a dark image darker than a bright one.
"""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageFile, ImageOps

from nbsrc.parameters import BadInput

Range = tuple[float, float]
Ranges = dict[str, Range]
"""The values that are black and white, for each NumPy type."""

_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}


def is_deep(image: Image.Image) -> bool:
    """Whether Pillow holds it as wide numbers, which its own conversions would clip at 255."""
    return image.mode == "F" or image.mode.startswith("I")


def _raw_mode(arguments: object) -> str:
    first = arguments[0] if isinstance(arguments, tuple) and arguments else arguments
    return first if isinstance(first, str) else ""


def is_deep_colour(image: Image.Image) -> bool:
    """Whether a file that is not yet decoded has 16-bit channels, of which Pillow keeps 8 bits."""
    modes = {_raw_mode(tile[3])[:-1] for tile in getattr(image, "tile", [])}
    return bool(modes) and modes <= {"RGB;16", "RGBA;16", "RGBX;16", "LA;16"}


def deep_colour(opened: Callable[[], ImageFile.ImageFile]) -> np.ndarray:
    """All 16 bits of such a file. With the byte order swapped, Pillow gives the other 8."""
    with opened() as image:
        grey = _raw_mode(image.tile[0][3]).startswith("LA")
        high = np.asarray(ImageOps.exif_transpose(image), np.uint16)
    with opened() as image:
        for place, tile in enumerate(image.tile):
            mode = _raw_mode(tile[3])
            other = "RGBA" if grey else mode[:-1] + _OTHER_BYTE[mode[-1]]
            arguments = (other, *tile[3][1:]) if isinstance(tile[3], tuple) else other
            image.tile[place] = tile._replace(args=arguments)
        low = np.asarray(ImageOps.exif_transpose(image))
    # Grey and alpha have no swapped form, but read as RGBA they give all four of their bytes.
    return high[..., ::3] * 256 + low[..., 1::2] if grey else high * 256 + low


def deep_grey(image: Image.Image) -> np.ndarray:
    """A deep image's values, upright, with an alpha channel if one value is marked transparent."""
    values = np.asarray(ImageOps.exif_transpose(image))
    values = values.astype(values.dtype.name)  # In this machine's byte order.
    if values.dtype != np.uint16 or (clear := image.info.get("transparency")) is None:
        return values
    return np.dstack([values, np.uint16(65535) * (values != clear)])


def colours(values: np.ndarray) -> np.ndarray:
    """[row, column, channel], without any alpha channel."""
    values = np.atleast_3d(values)
    return values[..., : 3 if values.shape[2] >= 3 else 1]


def extent(values: np.ndarray) -> Range:
    """The lowest and the highest value of an image."""
    if not np.isfinite(values := colours(values)).all():
        raise BadInput("An image holds NaN or infinite values. Replace them with numbers.")
    return float(values.min()), float(values.max())


def fitted_range(low: float, high: float) -> Range:
    """A usual range, if these values fill at least half of it, and otherwise their own."""
    for white in (1, 255, 65535):
        if 0 <= low <= high <= white and (2 * (high - low) >= white or low == high):
            return 0.0, float(white)
    return low, high if high > low else low + 1


def range_of(values: np.ndarray, ranges: Ranges) -> Range:
    """An image's black and white: those of its type among the problem's images, or the usual."""
    (low, high), kind = extent(values), values.dtype
    alike = [r for name, r in ranges.items() if (np.dtype(name).kind == "f") == (kind.kind == "f")]
    if kind.itemsize > 1 and alike:
        return ranges.get(kind.name, alike[0])
    white = 1 if kind.kind in "bf" else 65535 if kind == np.uint16 and high >= 2**13 else 255
    if not 0 <= low <= high <= white:
        raise BadInput(
            f"An image of {kind} runs from {low:g} to {high:g}, and this problem has no such "
            "images to tell which value is white. Give whole numbers from 0 to 255, or floats "
            "from 0 to 1."
        )
    return 0, white
