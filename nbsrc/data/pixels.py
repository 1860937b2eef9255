"""One image, however it was saved, as a small square of values from 0 to 255."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from nbsrc.data import depths
from nbsrc.parameters import BadInput

File = str | os.PathLike[str] | IO[bytes]
# Pillow converts these modes to only one other.
_FIRST_TO = {"La": "LA", "RGBa": "RGBA", "LAB": "RGB"}
PALE = 230  # A drawing with no darker value would vanish on white.


class Format(NamedTuple):
    """What a problem's images become: `channels` × `size` × `size`, with 1 or 3 channels.

    They are bytes, unless the problem has deep images, whose `ranges` these are. `format1` reads
    them as for the runs stored in that format: as bytes, from the whole 16-bit range, on white.
    """

    size: int
    channels: int
    resample: Image.Resampling = Image.Resampling.LANCZOS
    ranges: depths.Ranges = {}  # noqa: RUF012
    format1: bool = False

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of the values."""
        return np.dtype(np.float32 if self.ranges else np.uint8)

    def read(self, file: File) -> np.ndarray:
        """Decode a file."""
        with _opened(file) as image:
            if depths.is_deep_colour(image) and not self.format1:
                return self._from_values(depths.deep_colour(lambda: Image.open(file)))
            return self.convert(image)

    def convert(self, image: Image.Image) -> np.ndarray:
        """Turn an image upright, lay it on a background, and resize the whole of it."""
        if depths.is_deep(image):
            values = depths.deep_grey(image)
            if self.format1:
                values = depths.colours(values) / (1 if image.mode == "F" else 65535)
            return self._from_values(values)
        image = ImageOps.exif_transpose(image)
        image = image.convert(_FIRST_TO[image.mode]) if image.mode in _FIRST_TO else image
        if image.has_transparency_data:
            image = image.convert("RGBA")
            level = self._background(*np.split(np.asarray(image), [3], axis=2))
            image = Image.alpha_composite(Image.new("RGBA", image.size, (level,) * 3), image)
        square = self._resized(image.convert("L" if self.channels == 1 else "RGB"))
        return np.atleast_3d(square).transpose(2, 0, 1).astype(self.dtype, copy=False)

    def _resized(self, image: Image.Image) -> np.ndarray:
        return np.asarray(image.resize((self.size, self.size), self.resample, reducing_gap=3))

    def _background(self, colours: np.ndarray, alpha: np.ndarray) -> int:
        """White, or black under a drawing that is all white itself."""
        drawn = colours[alpha[..., 0] > 0]
        return 0 if drawn.size and drawn.min() >= PALE and not self.format1 else 255

    def _from_values(self, values: np.ndarray) -> np.ndarray:
        """From an array of any type, as [row, column] or [row, column, channel]."""
        (black, white), colours = depths.range_of(values, self.ranges), depths.colours(values)
        levels = (colours.astype(float) - black) * (255 / (white - black))
        opaque = 65535 if values.dtype == np.uint16 and values.max() > 255 else 255
        alpha = np.atleast_3d(values)[..., colours.shape[2] :].astype(float)
        alpha = (alpha * (255 if values.dtype.kind in "bf" else 255 / opaque)).clip(0, 255)
        if not self.ranges or values.dtype.itemsize == 1:
            rounded = np.dstack([levels, alpha]).round().astype(np.uint8)
            return self.convert(
                Image.fromarray(rounded if rounded.shape[2] > 1 else rounded[..., 0])
            )
        if alpha.size:
            levels += (1 - alpha / 255) * (self._background(levels, alpha) - levels)
        if levels.shape[2] > self.channels:
            levels = levels @ [[0.299], [0.587], [0.114]]  # Pillow's own weights for grey.
        planes = levels.astype(np.float32).transpose(2, 0, 1)
        # The filter overshoots at edges.
        square = [self._resized(Image.fromarray(p)).clip(p.min(), p.max()) for p in planes]
        return np.repeat(square, self.channels // len(square), axis=0)

    def stack(self, images: Any) -> np.ndarray:
        """A user's files, PIL images or arrays as [image, channel, row, column]."""
        if isinstance(images, str | os.PathLike | Image.Image):
            images = [images]
        if not hasattr(images, "__iter__") or not (images := list(images)):
            raise BadInput(f"Give a list of image files, PIL images or arrays, not {images!r}.")
        return np.stack([self._one(image) for image in images])

    def _one(self, image: Any) -> np.ndarray:
        if isinstance(image, str | os.PathLike):
            return self.read(image)
        if not isinstance(image, Image.Image):
            return self._from_values(_checked_array(image))
        if depths.is_deep_colour(image) and (file := getattr(image, "filename", None)):
            return self.read(file)
        return self.convert(image)


@contextmanager
def _opened(file: File) -> Iterator[Image.Image]:
    """The file as an image. Any fault in decoding it, inside the block, is given its name."""
    try:
        with Image.open(file) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise BadInput(f"{file} cannot be read as an image ({error}).") from None


def deep_values(file: File) -> np.ndarray | None:
    """A file's values, if it has more than a byte for each. Of others only the header is read."""
    with _opened(file) as image:
        if depths.is_deep_colour(image):
            return depths.deep_colour(lambda: Image.open(file))
        return depths.deep_grey(image) if depths.is_deep(image) else None


def _checked_array(image: Any) -> np.ndarray:
    array = np.asarray(image.detach().cpu() if hasattr(image, "detach") else image)
    if array.ndim == 3 and array.shape[0] <= 4 < array.shape[2]:  # Channels first, as in torch.
        array = array.transpose(1, 2, 0)
    shaped = array.size and (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4))
    if not shaped or min(array.shape[:2]) <= 4 or array.dtype.kind not in "biuf":
        raise BadInput(
            "Each image in the list must be a file, a PIL image, or an array of numbers shaped "
            f"[rows, columns] or [rows, columns, channels], not {array.dtype} {list(array.shape)}."
        )
    return array
