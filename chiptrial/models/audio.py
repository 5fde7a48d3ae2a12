"""A clip as a request's row: its file, in base64."""

import base64
import io

import numpy as np
from numpy.typing import NDArray

from chiptrial.errors import InputError
from chiptrial.models.images import as_row

SUFFIXES = (".wav", ".flac", ".mp3", ".ogg")
LONGEST_S = 3600

_WAV_HEADER_BYTES = 8  # that its stated size leaves out
_UNSTATED_SIZE = 2**31 - 2**16  # or more, where the writer could not seek back


def decode(content: bytes) -> tuple[NDArray[np.float32], int]:
    """One channel, and its rate in Hz. The error's message completes "the clip ..."."""
    import soundfile

    if content[:4] == b"RIFF":  # libsndfile reads what is left of it without a word
        stated = int.from_bytes(content[4:8], "little")
        if len(content) + _WAV_HEADER_BYTES < stated < _UNSTATED_SIZE:
            raise InputError("is cut short")
    try:
        with soundfile.SoundFile(io.BytesIO(content)) as file:
            if file.frames > LONGEST_S * file.samplerate:
                raise InputError("is over an hour long")
            samples, rate_hz = file.read(dtype="float32", always_2d=True), file.samplerate
            is_whole = len(samples) > 0.9 * file.frames  # an MP3's count may be a guess
    except soundfile.LibsndfileError as error:
        raise InputError(
            f"is damaged, or is not WAV, FLAC, MP3 or Ogg ({error.error_string})"
        ) from None
    if not len(samples) or not np.isfinite(samples).all():
        raise InputError("holds no sound")
    if not is_whole:
        raise InputError("is cut short")
    return samples.mean(axis=1), rate_hz


def decode_row(row: str, rate_hz: int | None = None) -> tuple[NDArray[np.float32], int]:
    """At this rate, or else at its own."""
    import soxr

    try:
        samples, own_hz = decode(base64.b64decode(row, validate=True))
    except ValueError:
        raise InputError("A row is not an audio file in base64.") from None
    except InputError as error:
        raise InputError(f"A clip {error}. In a dataset, `chiptrial check` finds it.") from None
    if rate_hz and rate_hz != own_hz:
        return soxr.resample(samples, own_hz, rate_hz), rate_hz
    return samples, own_hz


def seconds_of(row: str) -> float:
    samples, rate_hz = decode_row(row)
    return len(samples) / rate_hz


def noise_row(seconds: float) -> str:
    import soundfile

    rate_hz = 16_000
    samples = np.random.default_rng(0).normal(0, 0.01, round(seconds * rate_hz))
    soundfile.write(file := io.BytesIO(), samples, rate_hz, format="WAV")
    return as_row(file.getvalue())
