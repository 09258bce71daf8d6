"""Why a quantised node does the damage that it does, in words."""

from __future__ import annotations

from collections.abc import Sequence

from lockstep._compare.accuracy import decibels, percent
from lockstep._compare.damage import QuantizerUse

# Each is where the cause takes two bits or more from the other values.
_OUTLYING = 4
_MOSTLY_UNUSED = 1 / 4
# The middle 99% of a normal distribution take half of its range, so this too is two bits fewer.
_CROWDED = 1 / 8
# A node's result may well be some 20 dB worse than its operands, where its sums cancel. Beyond that they are not why.
_EXPLAINS = 30


def reason_for(quantizers: Sequence[QuantizerUse], snr: float, *, quantized: bool) -> tuple[str, str]:
    """A code and a sentence, for a node with these quantisers whose own result has this signal-to-noise ratio."""
    if not quantized:
        return "changed", "it is not quantised, but the copy computes it otherwise"
    if not quantizers:
        return "rounding", "it rounds within its subgraphs, or in a form whose ranges are not read"
    # A mask that is rounded alone comes out right, and shows only in the node's result.
    worst = min(quantizers, key=lambda use: (not use.spans_mask, use.typical_snr))
    if not worst.spans_mask and snr < min(worst.typical_snr - _EXPLAINS, _EXPLAINS):
        return (
            "unexplained",
            f"its quantisers keep {decibels(worst.typical_snr)}, so look at its bias, scales and attributes",
        )
    return _reason_in(worst)


def _reason_in(use: QuantizerUse) -> tuple[str, str]:
    subject = f"the weight '{use.tensor}'" if use.kind == "weight" else f"'{use.tensor}'"
    values, span = f"{use.least:.3g} to {use.greatest:.3g}", f"{use.low:.3g} to {use.high:.3g}"
    if use.spans_mask:
        return (
            "mask",
            f"a mask's constant stretches the range of {subject} to {use.low:.3g}, which leaves no step for the rest",
        )
    if use.clipping_noise > 0.5:
        extent = f": its values go from {values}, and its range from {span}" if use.one_scale else ""
        return "clipping", f"{percent(use.clipped)} of {subject} is clipped{extent}"
    if use.used < _MOSTLY_UNUSED and use.one_scale:
        return (
            "unused-range",
            f"{subject} uses {percent(use.used)} of its range: its values go from {values}, and the range from {span}",
        )
    if use.peak_ratio >= _OUTLYING:
        return "outlier-channel", (
            f"an outlier channel sets the range of {subject}: channel {use.peak_channel} is {use.peak_ratio:.0f} times"
            " as large as the typical one"
        )
    if use.used_by_most < _CROWDED:
        return (
            "outliers",
            f"a few outliers set the range of {subject}: 99% of it lies in {percent(use.used_by_most)} of {span}",
        )
    if use.kind == "weight" and use.one_scale and use.typical_snr < 4 * use.bits:
        return "one-scale", f"{subject} has one scale for all its channels, and keeps {decibels(use.typical_snr)}"
    return "rounding", f"plain rounding of {subject} to {use.bits} bits, which keeps {decibels(use.typical_snr)}"
