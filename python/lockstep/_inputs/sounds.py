"""Sound files, as samples at the model's rate, in windows that it takes."""

from __future__ import annotations

import io
import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from lockstep._inputs.completing import Completer, Encoded, role_of
from lockstep._inputs.extras import optional_module
from lockstep._inputs.fitting import fit_array
from lockstep._inputs.preprocessing import read_config
from lockstep._inputs.uses import Uses
from lockstep._inputs.wanted import Reading, Wanted, within
from lockstep._util.arrays import Array
from lockstep._util.text import counted
from lockstep.errors import LockstepError

SUFFIXES = (".wav", ".wave", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff")
_LONGEST_SECONDS = 30  # Speech models are trained on no more, and attention grows with its square.
# For a model that leaves its length open, yet streams: the usual hops of 32, 16 and 10 ms at 16 kHz, and longer ones.
_WINDOWS = (512, 256, 160, 1024, 1536, 4096, 16000)
_SHORTEST_WINDOW = 8  # A shorter axis holds channels, or the columns of a table.
_SAMPLES_IN_A_BATCH = 1 << 18  # 16 seconds at 16 kHz, so that a batch costs no more than a long clip.
_UNKNOWN_LENGTH = 0x7F000000  # A program that writes to a pipe cannot know the length, and states one above this.
_RATES = range(100, 10**6 + 1)
_INTEGER_SCALES = {"int16": 2**15, "int32": 2**31}


@dataclass(frozen=True)
class _Layout:
    axes: str
    """Of N for the batch, C for the channels and T for the time."""
    shape: list[int | None]

    def size(self, axis: str) -> int | None:
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1


def _layout(name: str, wanted: Wanted) -> _Layout | None:
    dtype, shape = wanted.type_of(name).dtype, wanted.shape_of(name)
    shape = [None, None] if shape is None else shape
    if "float" not in dtype and dtype not in _INTEGER_SCALES:
        return None
    for axes in {1: ["T"], 2: ["TC", "CT", "NT"], 3: ["NTC", "NCT"]}.get(len(shape), []):
        layout = _Layout(axes, shape)
        channels = {"CT": (2,), "NCT": (1, 2, None)}.get(axes, (1, 2))
        # An open axis beside a short fixed one is more likely the frames of a spectrogram than its channels.
        is_features = layout.size("C") is None and layout.size("T") is not None
        is_long = (layout.size("T") or _SHORTEST_WINDOW) >= _SHORTEST_WINDOW
        if layout.size("C") in channels and is_long and 0 not in shape and not is_features:
            return layout
    return None


def sound_inputs(wanted: Wanted) -> list[str]:
    """The inputs that may take samples."""
    return [n for n in wanted.required if (len(wanted.required) == 1 or role_of(n) is None) and _layout(n, wanted)]


def read_sounds(files: Iterable[tuple[str, bytes]], wanted: Wanted) -> Reading:
    """From the bytes of files, each with its label."""
    path = wanted.preprocessing.beside_model("preprocessor_config.json")
    config = read_config(path)
    if config.get("feature_size", 1) != 1:
        raise LockstepError(f"by {path}, the model takes a spectrogram and not samples: compute it and save it as .npy")
    name = wanted.choose(sound_inputs(wanted), "a sound", "samples as [N,T] or the like, and no spectrogram")
    layout = _layout(name, wanted)
    assert layout is not None
    wanted.used.update(("shapes", "sample_rate"))
    stated = wanted.preprocessing.sample_rate or config.get("sampling_rate")
    if stated is not None and not (isinstance(stated, int) and stated in _RATES):
        raise LockstepError(f"{path}: 'sampling_rate' must be a whole number of Hz, not {stated!r:.60}")
    rates = [stated] if stated else _rates_tested_for(wanted)

    sets: list[Encoded] = []
    accounts = []
    for label, data in files:
        with within(label):
            samples, rate = _decode(data)
            done = [f"{len(samples) / rate:.3g} s at {rate} Hz"]
            if samples.shape[1] != (channels := layout.size("C") or 1):
                done.append(f"{samples.shape[1]} channels mixed to one" if samples.shape[1] > 1 else "on both channels")
                samples = samples.mean(1, keepdims=True).repeat(channels, 1)
            if rates and rate not in rates:
                samples, rate = optional_module("soxr", "audio").resample(samples, rate, rates[0]), rates[0]
                done.append(f"resampled to {rate} Hz")
            if not len(samples):
                raise LockstepError("it holds no sound")
            if config.get("do_normalize") and "sampling_rate" in config:
                samples = (samples - samples.mean(0)) / np.sqrt(samples.var(0) + 1e-7)  # As wav2vec 2.0 was trained.
                done.append(f"normalised by {path}")
            window = layout.size("T") or _window(samples, rate, name, layout, wanted)
            if window != len(samples):
                count = counted(-(-len(samples) // window), "window")
                done.append(f"in {count} of {window:,} samples" + ", padded with zeros" * bool(len(samples) % window))
            sets += _batches(samples, rate, window, layout, wanted.type_of(name).dtype)
        accounts.append(", ".join(done))
    more = f"; and {counted(len(accounts) - 3, 'more file')}" * (len(accounts) > 3)
    advice = "" if rates else " If the model was trained at another rate, pass --sample-rate."
    wanted.notes.append(f"Sound for '{name}': {'; '.join(accounts[:3])}{more}.{advice}")
    return Reading([{name: one} for one in sets], by_row=len(sets) > 1 and all(one.batch == 1 for one in sets))


def _rates_tested_for(wanted: Wanted) -> list[int]:
    names = [name for name in wanted.whole.required if role_of(name) == "rate"]
    return [rate for name in names for rate in Uses(wanted.known_model).compared_to(name) if rate in _RATES]


def _decode(data: bytes) -> tuple[Array, int]:
    """The samples from -1 to 1 as [time, channels], and their rate."""
    soundfile = optional_module("soundfile", "audio")
    # The library reads what there is of a WAV file. Some programs count its first 8 bytes into the stated length.
    if data[:4] == b"RIFF" and len(data) < (stated := int.from_bytes(data[4:8], "little")) < _UNKNOWN_LENGTH:
        raise LockstepError(f"it is truncated: it has {len(data):,} bytes, but its header states {stated + 8:,}")
    try:
        samples, rate = soundfile.read(io.BytesIO(data), always_2d=True)
    except (soundfile.SoundFileError, ValueError, MemoryError) as error:
        cause = getattr(error, "error_string", error)
        raise LockstepError(f"it is damaged, or not WAV, FLAC, Ogg, MP3 or AIFF: {cause}") from None
    if not len(samples):
        raise LockstepError("it holds no sound")
    if rate not in _RATES:
        raise LockstepError(f"it is damaged: its header states a rate of {rate} Hz")
    return samples, rate


def _window(samples: Array, rate: int, name: str, layout: _Layout, wanted: Wanted) -> int:
    """The whole sound if the model runs on it, and otherwise the first of the usual windows on which it does."""
    whole, completer = min(len(samples), _LONGEST_SECONDS * rate), Completer(wanted)
    for window in (whole, *_WINDOWS):
        first = _batches(samples[:window], rate, window, layout, wanted.type_of(name).dtype)[0]
        if completer.failure_on({name: first}) is None:
            return window
    return whole


def _batches(samples: Array, rate: int, window: int, layout: _Layout, dtype: str) -> list[Encoded]:
    if scale := _INTEGER_SCALES.get(dtype):
        samples = np.rint(samples * scale).clip(-scale, scale - 1)
    count = -(-len(samples) // window)
    batch = layout.size("N") or min(count, max(1, _SAMPLES_IN_A_BATCH // window))
    count += -count % (layout.size("N") or 1)
    padded = np.pad(samples, ((0, count * window - len(samples)), (0, 0))).reshape(count, window, -1)
    mask = (np.arange(count * window) < len(samples)).reshape(count, window)
    batches = []
    for start, end in itertools.pairwise([*range(0, count, batch), count]):
        values = np.einsum(f"NTC->{layout.axes}", padded[start:end])  # The axes that it drops have size 1.
        values = fit_array(np.ascontiguousarray(values), dtype)
        batches.append(Encoded(values, end - start, mask[start:end], sample_rate=rate))
    return batches
