"""The codecs behind the ImageDecoder operator. The extension imports this module when it first meets one."""

import io
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lockstep.errors import UnsupportedError

if TYPE_CHECKING:
    from PIL.Image import Image

# Those that the specification lists. Pillow knows many more, and hands some to other programs.
_FORMATS = ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")
_ORIENTATION_TAG = 0x0112


class Decoded(NamedTuple):
    pixels: NDArray[np.uint8]
    lossy: bool
    left_open: str


def decode(encoded: bytes, grayscale: bool) -> Decoded | None:
    """The image as [height, width, 1 or 3], or None if the bytes are not one."""
    try:
        from PIL import Image
    except ImportError:
        raise UnsupportedError("decoding images needs Pillow: pip install 'onnx-lockstep[images]'") from None

    try:
        with Image.open(io.BytesIO(encoded), formats=_FORMATS) as image:
            lossy = _is_lossy(image, encoded)
            left_open = _left_open(image, encoded, lossy, grayscale)
            # Pillow would clip deeper samples, and not scale them.
            narrow = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if image.mode[0] == "I" else image
            pixels = np.asarray(narrow.convert("L" if grayscale else "RGB"))
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError):
        return None
    return Decoded(np.atleast_3d(pixels), lossy, left_open)


def _is_lossy(image: "Image", encoded: bytes) -> bool:
    if image.format == "WEBP":
        return b"VP8 " in encoded
    if image.format == "JPEG2000":
        # The coding style marker names the wavelet, and 1 is the reversible one.
        style = encoded.find(b"\xff\x52", encoded.find(b"\xff\x4f\xff\x51"))
        return encoded[style + 13 : style + 14] != b"\x01"
    return image.format in ("JPEG", "MPO") or "jpeg" in str(image.info.get("compression"))


def _left_open(image: "Image", encoded: bytes, lossy: bool, grayscale: bool) -> str:
    deep_png = image.format == "PNG" and encoded[24] > 8
    if image.mode not in ("1", "L", "P", "RGB") or "transparency" in image.info or deep_png:
        return "how transparency, deep samples and other colour spaces become 8-bit RGB is left open"
    if image.getexif().get(_ORIENTATION_TAG, 1) != 1:
        return "whether the orientation tag is applied is left open"
    if grayscale and image.mode in ("P", "RGB"):
        return "how colours are weighted into gray is left open"
    if lossy and image.format == "WEBP":
        return "chroma upsampling is specified for JPEG alone"
    return ""
