"""Images, fitted to an input's size, layout and type."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from lockstep._inputs.completing import Completer, Encoded, role_of
from lockstep._inputs.extras import optional_module
from lockstep._inputs.fitting import fit_array
from lockstep._inputs.image_layouts import ImageLayout, image_layout
from lockstep._inputs.image_steps import ImageSteps, Size, image_steps
from lockstep._inputs.wanted import Reading, Wanted, within
from lockstep._util.arrays import Array
from lockstep._util.text import counted
from lockstep.errors import LockstepError

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = tuple(f".{name}" for name in "png jpg jpeg jfif bmp gif tif tiff webp avif jp2 ppm pgm pbm".split())  # noqa: SIM905
# Pillow knows many more, and hands some to other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "JPEG2000", "PPM")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_ORIENTATION_TAG = 0x0112
# Where the size is open. A camera's 12 megapixels would take the oracle gigabytes for each layer.
_LONGEST_SIDE = 1024
# What the sides must be multiples of, for a network that halves them five or six times and joins the results.
_STRIDES = (32, 64)
_USUAL_SIZE = (224, 224)


def image_inputs(wanted: Wanted) -> list[str]:
    """The inputs that are likeliest to take an image."""
    names = [name for name in wanted.required if len(wanted.required) == 1 or role_of(name) is None]
    layouts = {name: layout for name in names if (layout := image_layout(name, wanted))}
    ranks = {name: min(len(layout.axes), 4) for name, layout in layouts.items()}
    # A model that decodes the file itself takes its bytes.
    return [name for name in ranks if ranks[name] == max(ranks.values())] or [
        name for name in names if wanted.type_of(name).dtype == "uint8" and wanted.shape_of(name) == [None]
    ]


def read_images(images: Iterable[tuple[str, Any]], wanted: Wanted) -> Reading:
    """From files' bytes or Pillow's images, each with its label. Each is a data set, unless the batch is fixed."""
    name = wanted.choose(image_inputs(wanted), "an image", "[N,3,H,W], [N,H,W,3] or the like")
    layout = image_layout(name, wanted)
    wanted.used.update(("shapes", "scale", "mean", "std", "bgr") if layout else ())
    fitter = _Fitter(name, layout, wanted) if layout else None
    pixels = []
    for label, source in images:
        with within(label):
            image = _decode(source) if isinstance(source, bytes) else source
            if fitter is None and not isinstance(source, bytes):
                raise LockstepError(f"the input '{name}' takes the bytes of a file: give its path")
            pixels.append(fitter.fit(image) if fitter else np.frombuffer(source, np.uint8))
    if fitter is None or layout is None:
        wanted.notes.append(f"The input '{name}' takes the bytes of each image file as they are.")
        return Reading([{name: Encoded(one)} for one in pixels])
    wanted.notes.append(fitter.summary(len(pixels)))
    if spare := -len(pixels) % layout.count:
        wanted.notes.append(f"'{name}' takes {layout.count} images at once, so the first were repeated to fill it.")
        pixels += [pixels[i % len(pixels)] for i in range(spare)]
    batches = [pixels[i : i + layout.count] for i in range(0, len(pixels), layout.count)]
    return Reading([{name: fitter.encode(batch)} for batch in batches], by_row=len(batches) > 1 and layout.count == 1)


def _decode(data: bytes) -> Image:
    pillow = optional_module("PIL.Image", "images")
    pillow.init()
    formats = [name for name in _FORMATS if name in pillow.OPEN]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            pillow.open(io.BytesIO(data), formats=formats).verify()  # Decoding skips a PNG's checksums.
            image: Image = pillow.open(io.BytesIO(data), formats=formats)
            image.load()
    except pillow.UnidentifiedImageError:
        raise LockstepError(f"it is damaged, or not an image in one of {', '.join(formats)}") from None
    except pillow.DecompressionBombError as error:
        raise LockstepError(f"the image is too large: {error}") from None
    except Exception as error:  # Pillow passes on whatever its decoders raise.
        raise LockstepError(f"the image is truncated or damaged: {error}") from None
    return image


def _spelled(size: Size) -> str:
    return f"{size[0]}x{size[1]}"


class _Fitter:
    """Fits images to one input, and keeps account of what it does to them."""

    def __init__(self, name: str, layout: ImageLayout, wanted: Wanted) -> None:
        self._name, self._layout, self._wanted = name, layout, wanted
        self._dtype = wanted.type_of(name).dtype or "float32"
        self._steps: ImageSteps = image_steps(wanted.preprocessing, integers="int" in self._dtype)
        self._sizes: dict[Size, Size] = {}
        self._batch_size: Size | None = None
        self._done: dict[str, None] = {}
        for what, values in (("mean", self._steps.mean), ("std", self._steps.std)):
            if len(set(values)) > 1 and len(values) != layout.channels:
                origin = "" if getattr(wanted.preprocessing, what) else f" in {self._steps.config}"
                channels = counted(layout.channels, "channel")
                raise LockstepError(f"the {what}{origin} has {len(values)} values, but '{name}' has {channels}")

    def summary(self, count: int) -> str:
        steps, layout, options = self._steps, self._layout, self._wanted.preprocessing
        done = list(self._done)
        done = done if len(done) <= 6 else [*done[:5], "and so on"]
        colours = "gray" if layout.channels == 1 else _MODES[layout.channels].replace("RGB", "BGR" * steps.bgr or "RGB")
        axes = "one row" if layout.axes == "NF" else layout.axes
        text = f"{counted(count, 'image')} for '{self._name}': {', '.join([*done, colours, axes])}, "
        text += f"{self._dtype} values of {steps.formula}"
        if steps.config:
            return f"{text}, by {steps.config}{' and the options' * bool(options.stated())}."
        return text + ("." if options.stated() else ". Change that with --scale, --mean, --std or --bgr.")

    def encode(self, images: list[Array]) -> Encoded:
        return Encoded(self._layout.arrange(images), (*self._layout.leading, 1)[0])

    def fit(self, image: Image) -> Array:
        """As [height, width, channels], in the input's type."""
        from PIL import ImageOps

        if getattr(image, "is_animated", False):
            self._done["first frame only"] = None
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                if image.getexif().get(_ORIENTATION_TAG, 1) != 1:
                    image = ImageOps.exif_transpose(image) or image
                    self._done["turned as its EXIF tag says"] = None
        except Exception as error:  # Pillow passes on whatever its parser raises.
            raise LockstepError(f"its EXIF data is damaged, so its rotation is unknown: {error}") from None
        pixels = np.atleast_3d(np.asarray(self._resize(self._convert(image)), np.float64))
        steps, channels = self._steps, self._layout.channels
        if pixels.shape[2] != channels:
            pixels = np.dstack([pixels] * 3 + [np.full_like(pixels, 255)] * (channels - 3))
        if steps.bgr and channels > 1:
            pixels = pixels[..., [2, 1, 0, 3][:channels]]
        mean, std = (np.resize(values, channels) for values in (steps.mean, steps.std))
        values = (pixels * steps.scale - mean) / std
        if self._dtype == "int8" and steps.formula == "pixel":
            self._done["shifted down by 128"] = None
            values -= 128
        with within(f"{steps.formula} for the input '{self._name}'"):
            return fit_array(np.rint(values) if "int" in self._dtype else values, self._dtype)

    def _convert(self, image: Image) -> Image:
        """In the input's colours. Deep gray stays gray, in floats, since Pillow's own conversion would clip it."""
        from PIL import Image

        if image.mode[0] in "IF":
            deep = np.asarray(image)
            if image.mode == "F" or deep.min() < 0 or deep.max() > 65535:
                raise LockstepError("its pixels have 32 bits, and so no known range: save them as .npy")
            if self._dtype != "uint16":
                self._done["16 bits taken as 0 to 255"] = None
            return Image.fromarray((deep / (1 if self._dtype == "uint16" else 257)).astype(np.float32))
        mode = _MODES[self._layout.channels]
        if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
            image = image.convert("RGBA")
            self._done |= {} if mode == "RGBA" else {"alpha dropped": None}
        try:
            return image.convert(mode)
        except ValueError:
            raise LockstepError(f"its colours are {image.mode}, which cannot be converted: save it as RGB") from None

    def _resize(self, image: Image) -> Image:
        steps, layout, own = self._steps, self._layout, (image.height, image.width)
        size, crop = steps.resized(own), steps.crop
        final = crop or size
        if self._batch_size and final != self._batch_size:
            size, crop = self._batch_size, None
        elif not steps.sets_size or (layout.height or final[0], layout.width or final[1]) != final:
            size, crop = self._sizes.setdefault(own, self._sizes.get(own) or self._size_for(own)), None
        self._batch_size = (crop or size) if layout.count > 1 else None
        self._done[f"{_spelled(own)} resized to {_spelled(size)}" if size != own else f"{_spelled(own)} as it is"] = (
            None
        )
        image = image.resize(size[::-1], steps.resample)
        if crop is None or crop == size:
            return image
        self._done[f"cropped to the middle {_spelled(crop)}"] = None
        top, left = (size[0] - crop[0]) // 2, (size[1] - crop[1]) // 2
        return image.crop((left, top, left + crop[1], top + crop[0]))

    def _size_for(self, own: Size) -> Size:
        """The declared size. Where that is open, the nearest to the image's own that the model runs on."""
        height, width = self._layout.height, self._layout.width
        if height and width:
            return height, width
        factor = height / own[0] if height else width / own[1] if width else min(1, _LONGEST_SIDE / max(own))
        near = [(round(own[0] * factor / n) * n or n, round(own[1] * factor / n) * n or n) for n in (1, *_STRIDES)]
        sizes = list(dict.fromkeys((height or h, width or w) for h, w in [*near, _USUAL_SIZE]))
        completer = Completer(self._wanted)
        for size in sizes:
            blank = fit_array(np.zeros((*size, self._layout.channels), np.uint8), self._dtype)
            if completer.failure_on({self._name: self.encode([blank] * self._layout.count)}) is None:
                return size
        return sizes[0]
