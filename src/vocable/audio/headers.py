"""What an audio file's header says, and what to do where it is missing or false."""

import io
import re
from typing import BinaryIO

_UNKNOWN_SIZE = 0x7F000000
_LONGEST_OGG_PAGE = 65307
_SIGNATURES = {
    "wav": rb"(RIFF|RIFX|RF64|BW64)....WAVE",
    "flac": rb"fLaC",
    "ogg": rb"OggS",
    "aiff": rb"FORM....AIF[FC]",
    "au": rb"\.snd\0",
    "sph": rb"NIST_1A",
    "m4a": rb"....ftyp(?!hei|avif|mif)",
    "webm": rb"\x1a\x45\xdf\xa3",
    "aac": rb"\xff[\xf0\xf1\xf8\xf9]",
    "mp3": rb"ID3[\x02-\x04]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
}
_SIGNATURE = re.compile(b"|".join(b"(?P<%b>%b)" % (name.encode(), sign) for name, sign in _SIGNATURES.items()), re.S)


def audio_format(head: bytes) -> str | None:
    """The usual extension of a file that begins with `head`, if it is audio."""
    match = _SIGNATURE.match(head)
    return match.lastgroup if match else None


def _is_placeholder(declared: int, actual: int) -> bool:
    """A program that streams a WAV cannot know its size, and declares a huge or a large round one."""
    is_round = declared > 10**7 and any((declared + 64) % unit < 128 for unit in (10**7, 1 << 24))
    return declared >= _UNKNOWN_SIZE or is_round or declared > max(10**8, 100 * actual)


def is_cut_short(log: str) -> bool:
    """Whether libsndfile's log of the header says that the file ends before its audio does."""
    if sizes := re.search(r"^ *(?:data|SSND|Riff size) : (\d+) \(should be (\d+)\)", log, re.MULTILINE):
        return int(sizes[2]) + 1024 < int(sizes[1]) and not _is_placeholder(int(sizes[1]), int(sizes[2]))
    return "lacks an end-of-stream bit" in log and "Junk after the last page" in log


def _read(file: BinaryIO, start: int, count: int) -> bytes:
    file.seek(start)
    content = file.read(count)
    file.seek(0)
    return content


def _after_tag(head: bytes) -> int:
    return 10 + sum(byte << 7 * (3 - n) for n, byte in enumerate(head[6:10])) if head.startswith(b"ID3") else 0


def is_joined(file: BinaryIO, head: bytes, kind: str | None) -> bool:
    """Whether another file follows the first, as after `cat a.mp3 b.mp3`."""
    if kind == "wav":
        return _read(file, 8 + int.from_bytes(head[4:8], "little"), 4) == b"RIFF"
    if kind == "ogg":  # Each page names its stream.
        tail = _read(file, max(0, file.seek(0, io.SEEK_END) - _LONGEST_OGG_PAGE), _LONGEST_OGG_PAGE)
        last = tail.rfind(b"OggS\0\4")
        return last >= 0 and tail[last + 14 : last + 18] != head[14:18]
    if kind == "mp3":  # After any tag, a Xing header gives the size of the audio.
        tag = _after_tag(head)
        if xing := re.search(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f].{4}(.{4})", _read(file, tag, 64), re.DOTALL):
            following = _read(file, tag + int.from_bytes(xing[1]), 131)
            return bool(re.match(rb"(TAG.{125})?(ID3|\xff[\xe0-\xff])", following, re.DOTALL))
    return False


def format_after_tag(file: BinaryIO, head: bytes) -> str | None:
    """As `audio_format`, for FLAC and AAC that begin with an MP3's tag too."""
    return audio_format(_read(file, _after_tag(head), 16)) or audio_format(head)


def stated_mp3_frames(file: BinaryIO, head: bytes) -> int:
    """The count in a Xing header. 0 if there is none, as when the program that wrote it was streaming."""
    xing = re.search(rb"(?:Xing|Info)\0\0\0(.)(.{4})", _read(file, _after_tag(head), 2048), re.DOTALL)
    return int.from_bytes(xing[2]) if xing and xing[1][0] & 1 else 0


def with_wav_size(file: BinaryIO, head: bytes) -> BinaryIO | None:
    """A copy of a streamed WAV that declares no audio at all, with a size that means "to the end"."""
    data_at = head.find(b"data\0\0\0\0", 36)
    if data_at < 0 or int.from_bytes(head[4:8], "little") not in (0, data_at):
        return None
    return io.BytesIO(head[:4] + b"\xff" * 4 + head[8 : data_at + 4] + b"\xff" * 4 + _read(file, data_at + 8, -1))
