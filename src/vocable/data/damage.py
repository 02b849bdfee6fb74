"""Audio files of which libsndfile would read a part, and say nothing."""

import io
import re
from typing import BinaryIO

_UNKNOWN_SIZE = 0x7F000000
"""Programs that write WAV to a pipe cannot know its size, and declare about 2 or 4 GB."""
_LONGEST_OGG_PAGE = 65307


def is_cut_short(log: str) -> bool:
    """By libsndfile's log of the header."""
    if sizes := re.search(r"^ *(?:data|SSND|Riff size) : (\d+) \(should be (\d+)\)", log, re.MULTILINE):
        return int(sizes[2]) + 1024 < int(sizes[1]) < _UNKNOWN_SIZE
    return "lacks an end-of-stream bit" in log and "Junk after the last page" in log


def is_joined(file: BinaryIO, kind: str | None) -> bool:
    """Whether another file follows the first, as after `cat a.mp3 b.mp3`."""

    def read(start: int, count: int) -> bytes:
        file.seek(start)
        content = file.read(count)
        file.seek(0)
        return content

    head = read(0, 64)
    if kind == "wav":
        return read(8 + int.from_bytes(head[4:8], "little"), 4) == b"RIFF"
    if kind == "ogg":  # Each page names its stream.
        tail = read(max(0, file.seek(0, io.SEEK_END) - _LONGEST_OGG_PAGE), _LONGEST_OGG_PAGE)
        return (last := tail.rfind(b"OggS\0\4")) >= 0 and tail[last + 14 : last + 18] != head[14:18]
    if kind == "mp3":  # After any tag, a Xing header gives the size of the audio.
        tag = 10 + sum(byte << 7 * (3 - n) for n, byte in enumerate(head[6:10])) if head.startswith(b"ID3") else 0
        if xing := re.search(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f].{4}(.{4})", read(tag, 64), re.DOTALL):
            return bool(re.match(rb"(TAG.{125})?(ID3|\xff[\xe0-\xff])", read(tag + int.from_bytes(xing[1]), 131), re.S))
    return False
