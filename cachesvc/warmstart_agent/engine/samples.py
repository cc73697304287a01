"""What we ask of a server: a text, a picture, sounds, and the ways in which clients sample."""

import base64
import io
import math
import struct
import wave
from typing import Any

TEXT = (
    "The lighthouse keeper climbed the stairs at dusk, lit the lamp, and wrote the weather in his "
    "log. Three ships passed before midnight, and the wind turned to the north."
)
# Each may run a kernel of its own. vLLM's JIT monitor names those that are built on first use.
# What most clients send, and what most models' own generation configs ask for.
USUAL_SAMPLING: list[dict[str, Any]] = [
    {"temperature": 0.8},
    {"temperature": 0.8, "top_p": 0.9, "top_k": 20},
    {"temperature": 0.8, "top_p": 0.9},
    {"temperature": 0.8, "top_k": 20},
    # A kernel is specialised on how many are asked for, rounded up to a power of two.
    *({"temperature": 0, "logprobs": count} for count in (0, 1, 2, 3, 10, 20)),
]
RARE_SAMPLING: list[dict[str, Any]] = [
    {"temperature": 1, "top_p": 0.9, "top_k": 20, "seed": 1},
    {"repetition_penalty": 1.1, "presence_penalty": 0.5, "frequency_penalty": 0.5},
    {"temperature": 0.8, "min_p": 0.05, "n": 2},
    {"logit_bias": {"7": 1.0}, "min_tokens": 1, "stop_token_ids": [9]},
    {"allowed_token_ids": [7, 8]},
]
# These need a tokenizer.
CONSTRAINTS: list[dict[str, Any]] = [{"bad_words": ["north"]}]
PITCHES = (110, 220, 440, 880, 1760)

_SIDE = 224
_SAMPLE_RATE = 16_000


def picture() -> bytes:
    """A bitmap of coloured gradients."""
    pixels = bytes(v for y in range(_SIDE) for x in range(_SIDE) for v in (x, y, x * y % 256))
    header = struct.pack("<IiiHH24x", 40, _SIDE, _SIDE, 1, 24)
    start = 14 + len(header)
    return struct.pack("<2sI4xI", b"BM", start + len(pixels), start) + header + pixels


def sound(pitch: int) -> bytes:
    """A second of a rising tone, as a WAV file."""
    times = (index / _SAMPLE_RATE for index in range(_SAMPLE_RATE))
    levels = (round(9000 * math.sin(2 * math.pi * pitch * time * (1 + time))) for time in times)
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, _SAMPLE_RATE, 0, "NONE", ""))
        writer.writeframes(struct.pack(f"={_SAMPLE_RATE}h", *levels))
    return file.getvalue()


def conversation(medium: str) -> list[dict[str, Any]]:
    """About an "image", or "audio"."""
    kind, data = ("image/bmp", picture()) if medium == "image" else ("audio/wav", sound(PITCHES[2]))
    url = {"url": f"data:{kind};base64,{base64.b64encode(data).decode()}"}
    parts = [
        {"type": f"{medium}_url", f"{medium}_url": url},
        {"type": "text", "text": "Describe it."},
    ]
    return [{"role": "user", "content": parts}]
