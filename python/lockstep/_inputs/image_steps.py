"""How an image is resized and normalised, by a preprocessor_config.json and the user's options."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, TypeAlias

from lockstep._inputs.preprocessing import Preprocessing, finite_numbers, read_config
from lockstep._inputs.wanted import within
from lockstep.errors import LockstepError

Size: TypeAlias = tuple[int, int]
"""Height and width."""

_BILINEAR = 2  # Pillow's number for it, as configurations have it too.
_LARGEST_SIDE = 1 << 14
_UNCROPPED_FROM = 384  # ConvNeXt's processor, which has `crop_pct`, crops only below this size.


@dataclass(frozen=True)
class ImageSteps:
    config: str | None = None
    """The file that they come from."""
    size: Size | None = None
    shortest_edge: int | None = None
    longest_edge: int | None = None
    crop: Size | None = None
    resample: int = _BILINEAR
    scale: float = 1
    mean: tuple[float, ...] = (0,)
    std: tuple[float, ...] = (1,)
    bgr: bool = False

    @property
    def sets_size(self) -> bool:
        return any((self.size, self.shortest_edge, self.longest_edge, self.crop))

    def resized(self, own: Size) -> Size:
        """The size of an image before it is cropped."""
        if self.size or not (self.shortest_edge or self.longest_edge):
            return self.size or own
        edges = (self.shortest_edge, min(own)), (self.longest_edge, max(own))
        new, old = min(((new, old) for new, old in edges if new), key=lambda pair: pair[0] / pair[1])
        return max(1, own[0] * new // old), max(1, own[1] * new // old)

    @property
    def formula(self) -> str:
        def spelled(values: tuple[float, ...]) -> str:
            return f"{values[0]:g}" if len(set(values)) == 1 else f"[{', '.join(f'{v:g}' for v in values)}]"

        factor = f" / {1 / self.scale:g}" if abs(self.scale) < 1 else f" * {self.scale:g}" * (self.scale != 1)
        text = f"pixel{factor}" + f" - {spelled(self.mean)}" * any(self.mean)
        if set(self.std) != {1}:
            text = f"({text}) / {spelled(self.std)}" if any(self.mean) else f"{text} / {spelled(self.std)}"
        return text


def image_steps(options: Preprocessing, *, integers: bool) -> ImageSteps:
    """The options prevail. An input of integers takes the pixels as they are, unless they say otherwise."""
    path = options.beside_model("preprocessor_config.json")
    config = read_config(path)
    steps = ImageSteps(scale=1 if integers else 1 / 255)
    if config.keys() & {"size", "crop_size", "image_mean", "image_std", "rescale_factor", "do_rescale"}:
        with within(str(path)):
            steps = dataclasses.replace(
                steps, config=path, **_geometry(config), **({} if integers else _values(config))
            )
    changes: dict[str, Any] = {name: v for name in ("scale", "mean", "std", "bgr") if (v := getattr(options, name))}
    steps = dataclasses.replace(steps, **changes)
    # Values from 0 to 1 have no mean or deviation above 1, so such a one is in the units of a pixel.
    if options.scale is None and max(map(abs, (*(options.mean or [0]), *(options.std or [0])))) > 1:
        steps = dataclasses.replace(steps, scale=1, mean=options.mean or (0,), std=options.std or (1,))
    return steps


def _side(value: Any) -> int:
    if not isinstance(value, int) or not 0 < value <= _LARGEST_SIDE:
        raise LockstepError(f"a size must be a whole number from 1 to {_LARGEST_SIDE}, not {value!r:.60}")
    return value


def _size(value: Any) -> Size:
    if isinstance(value, dict):
        value = [value.get(key, value.get("shortest_edge")) for key in ("height", "width")]
    height, width = value if isinstance(value, list) and len(value) == 2 else (value, value)
    return _side(height), _side(width)


def _geometry(config: dict[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if (resample := config.get("resample")) is not None:
        if not isinstance(resample, int) or resample not in range(6):
            raise LockstepError(f"'resample' must be one of Pillow's filters, from 0 to 5, not {resample!r:.60}")
        found["resample"] = resample
    if config.get("crop_size") and config.get("do_center_crop", True):
        found["crop"] = _size(config["crop_size"])
    size = config.get("size") if config.get("do_resize", True) else None
    if isinstance(size, int) and (found.get("crop") or config.keys() & {"crop_pct", "max_size"}):
        size = {"shortest_edge": size, "longest_edge": config.get("max_size")}
    if isinstance(size, dict) and size.get("height") is None:
        found |= {key: _side(size[key]) for key in ("shortest_edge", "longest_edge") if size.get(key) is not None}
    elif size is not None:
        found["size"] = _size(size)
    if (share := finite_numbers("'crop_pct'", config.get("crop_pct"))) and (edge := found.get("shortest_edge")):
        if not 0.1 <= share[0] <= 1:
            raise LockstepError(f"'crop_pct' must be from 0.1 to 1, not {share[0]}")
        cropped = {"shortest_edge": int(edge / share[0]), "crop": (edge, edge)}
        found |= cropped if edge < _UNCROPPED_FROM else {"size": (edge, edge)}
    return found


def _values(config: dict[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {"bgr": bool(config.get("do_flip_channel_order"))}
    if not config.get("do_rescale", True):
        found["scale"] = 1
    elif scale := finite_numbers("'rescale_factor'", config.get("rescale_factor") or None):
        found["scale"] = scale[0] or 1
    if config.get("do_normalize", True):
        found["mean"] = finite_numbers("'image_mean'", config.get("image_mean")) or (0,)
        found["std"] = finite_numbers("'image_std'", config.get("image_std")) or (1,)
        if min(found["std"]) <= 0:
            raise LockstepError(f"'image_std' must be above 0, not {config['image_std']}")
    return found
