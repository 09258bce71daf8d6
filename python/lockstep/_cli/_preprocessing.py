"""The flags that say how images, text and sound become tensors."""

from __future__ import annotations

import argparse
import re
from typing import Any

from lockstep._cli import _paths
from lockstep._inputs.given import Given, given
from lockstep._inputs.preprocessing import PreprocessingOptions


def _number(text: str) -> float:
    """Such as 0.5 or 1/255."""
    above, slash, below = text.partition("/")
    try:
        return float(above) / float(below if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise argparse.ArgumentTypeError(f"expected a number, such as 0.5 or 1/255, not '{text}'") from None


def _numbers(text: str) -> list[float]:
    return [_number(word) for word in re.split(r"[,;\s]+", text.strip("[](), "))]


def _hertz(text: str) -> int:
    if not (match := re.fullmatch(r"([0-9]{1,7}(?:\.[0-9]+)?) ?(k?)(hz)?", text.strip().lower())):
        raise argparse.ArgumentTypeError(f"expected a rate such as 16000 or 44.1k, not '{text}'")
    return round(float(match[1]) * (1000 if match[2] else 1))


def add_prompt(parser: argparse.ArgumentParser) -> None:
    summary = "a text, for the tokenizer.json beside the model or for its string input; may be repeated"
    parser.add_argument("--prompt", action="append", metavar="TEXT", help=summary)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_prompt(parser)
    _paths.add_source(parser, "file", "--tokenizer", metavar="PATH", help="a tokenizer.json that lies elsewhere")
    formula = "an image's pixel, from 0 to 255, becomes (pixel * scale - mean) / std (default: 1/255)"
    parser.add_argument("--scale", type=_number, metavar="X", help=formula)
    parser.add_argument("--mean", type=_numbers, metavar="R,G,B", help="for each channel, or one for all")
    parser.add_argument("--std", type=_numbers, metavar="R,G,B", help="for each channel, or one for all")
    parser.add_argument("--bgr", action="store_true", help="give an image's channels in OpenCV's order")
    parser.add_argument("--sample-rate", type=_hertz, metavar="HZ", help="what sound is resampled to")


def keywords(args: argparse.Namespace) -> dict[str, Any]:
    """The flags of `add_arguments`, as Python's functions take them."""
    return {name: getattr(args, name) for name in ("prompt", *PreprocessingOptions.__annotations__)}


def inputs_of(args: argparse.Namespace) -> Given | None:
    options: Any = keywords(args)
    return given(args.inputs, args.model, options.pop("prompt"), options)
