"""One image, however it was saved, as a small square of bytes."""

import os
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from nbsrc.parameters import BadInput


class Format(NamedTuple):
    """What a problem's images become: `channels` × `size` × `size`, with 1 or 3 channels."""

    size: int
    channels: int
    resample: Image.Resampling = Image.Resampling.LANCZOS

    def read(self, file: str | os.PathLike[str] | IO[bytes]) -> np.ndarray:
        """Decode a file."""
        try:
            with Image.open(file) as image:
                return self.convert(image)
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise BadInput(f"{file} cannot be read as an image ({error}).") from None

    def convert(self, image: Image.Image) -> np.ndarray:
        """Turn an image upright, lay it on white, and resize the whole of it."""
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these at 255.
            image = _from_array(np.asarray(image) / (1 if image.mode == "F" else 65535))
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        image = image.convert("L" if self.channels == 1 else "RGB")
        square = image.resize((self.size, self.size), self.resample, reducing_gap=3)
        return np.atleast_3d(np.asarray(square)).transpose(2, 0, 1)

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
        return self.convert(image if isinstance(image, Image.Image) else _from_array(image))


def _from_array(image: Any) -> Image.Image:
    array = np.asarray(image)
    if array.ndim == 3 and array.shape[0] <= 4 < array.shape[2]:  # Channels first, as in torch.
        array = array.transpose(1, 2, 0)
    shaped = array.size and (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4))
    if not shaped or min(array.shape[:2]) <= 4 or array.dtype.kind not in "biuf":
        raise BadInput(
            "Each image in the list must be a file, a PIL image, or an array of numbers shaped "
            f"[rows, columns] or [rows, columns, channels], not {array.dtype} {list(array.shape)}."
        )
    white = 255 if array.dtype.kind in "iu" else 1
    if not 0 <= array.min() <= array.max() <= white:
        raise BadInput(
            "Pixels must be whole numbers from 0 to 255, or floats from 0 to 1, but an image of "
            f"{array.dtype} runs from {array.min()} to {array.max()}."
        )
    return Image.fromarray((array * (255 / white)).round().astype(np.uint8).squeeze())
