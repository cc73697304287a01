"""ninja's two logs in a build's folder: of the commands that ran, and of the headers they read."""

import os
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path

_COMMANDS, _HEADERS = ".ninja_log", ".ninja_deps"
_SIGNATURE_LENGTH = len(b"# ninjadeps\n") + 4
_IS_LIST = 1 << 31  # otherwise the record is a path, its padding and a checksum
_WORD = (1 << 64) - 1
_RAPID = (0x2D358DCCAA6C78A5, 0x8BB84B93962EACC9, 0x4B33A62ED433D4A3)
_RAPID_SEED = 0xBDD89AA982704029
_MURMUR, _MURMUR_SEED = 0xC6A4A7935BD1E995, 0xDECAFBADDECAFBAD


def headers(build: Path) -> Iterator[str]:
    for log in build.glob(_HEADERS):
        for is_path, body in _records(log.read_bytes()):
            if is_path:
                yield os.fsdecode(body[:-4].rstrip(b"\0"))


def relocate(build: Path, old: bytes, new: bytes, commands: Mapping[bytes, bytes]) -> None:
    """`commands` maps each command to what it has become. One that is not there runs again."""
    for log in build.glob(_HEADERS):
        data = log.read_bytes()
        moved = [data[:_SIGNATURE_LENGTH]]
        for is_path, body in _records(data):
            if is_path:
                path = body[:-4].rstrip(b"\0").replace(old, new)
                body = path + bytes(-len(path) % 4) + body[-4:]
            moved += [struct.pack("<I", len(body) + (0 if is_path else _IS_LIST)), body]
        log.write_bytes(b"".join(moved))
    hashes = {
        b"%x" % hashed(before): b"%x" % hashed(after)
        for before, after in commands.items()
        for hashed in (_rapidhash, _murmurhash)
        if before != after
    }
    for log in build.glob(_COMMANDS):
        rows = (line.split(b"\t") for line in log.read_bytes().replace(old, new).splitlines())
        log.write_bytes(
            b"".join(b"\t".join([*r[:-1], hashes.get(r[-1], r[-1])]) + b"\n" for r in rows)
        )


def _records(data: bytes) -> Iterator[tuple[bool, bytes]]:
    at = _SIGNATURE_LENGTH
    while at + 4 <= len(data):
        (head,) = struct.unpack_from("<I", data, at)
        start, at = at + 4, at + 4 + head % _IS_LIST
        yield head < _IS_LIST, data[start:at]


def _rapidhash(data: bytes) -> int:
    """Of ninja 1.13 and later, for over 16 bytes: a command that holds a workspace's path."""

    def word(at: int) -> int:
        return int.from_bytes(data[at : at + 8], "little")

    def mix(one: int, other: int) -> int:
        high, low = divmod(one * other, _WORD + 1)
        return high ^ low

    size = len(data)
    lanes = [_RAPID_SEED ^ mix(_RAPID_SEED ^ _RAPID[0], _RAPID[1]) ^ size] * 3
    rest = size - size % 48 if size > 48 else 0
    for at in range(0, rest, 16):
        lane = at // 16 % 3
        lanes[lane] = mix(word(at) ^ _RAPID[lane], word(at + 8) ^ lanes[lane])
    seed = lanes[0] ^ lanes[1] ^ lanes[2]
    if size - rest > 16:
        seed = mix(word(rest) ^ _RAPID[2], word(rest + 8) ^ seed ^ _RAPID[1])
    if size - rest > 32:
        seed = mix(word(rest + 16) ^ _RAPID[2], word(rest + 24) ^ seed)
    high, low = divmod((word(size - 16) ^ _RAPID[1]) * (word(size - 8) ^ seed), _WORD + 1)
    return mix(low ^ _RAPID[0] ^ size, high ^ _RAPID[1])


def _murmurhash(data: bytes) -> int:
    """MurmurHash64A, of earlier releases of ninja."""

    def scramble(value: int) -> int:
        return (value ^ value >> 47) * _MURMUR & _WORD

    state, rest = _MURMUR_SEED ^ (len(data) * _MURMUR & _WORD), len(data) - len(data) % 8
    for (word,) in struct.iter_unpack("<Q", data[:rest]):
        state = (state ^ scramble(word * _MURMUR & _WORD)) * _MURMUR & _WORD
    if tail := data[rest:]:
        state = (state ^ int.from_bytes(tail, "little")) * _MURMUR & _WORD
    state = scramble(state)
    return state ^ state >> 47
