"""MP3 through PyAV. Only decoding tells a file's length, so a long one is indexed once and then read by parts."""

from array import array
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import av
import numpy as np

_PREROLL_PACKETS = 40
"""A frame draws on the bits and the samples of those before it."""


class Index(NamedTuple):
    rate: int
    codec: str
    packets: np.ndarray
    """[packets, 3]: the byte at which each begins, its size, and the number of samples up to its end."""

    @property
    def length(self) -> int:
        return int(self.packets[-1, 2]) if len(self.packets) else 0


def _decoded(decoder: Any, packet: Any) -> list[np.ndarray]:
    """[samples, channels] each. A tag or junk between frames gives none."""
    try:
        return [frame.to_ndarray().T for frame in decoder.decode(packet)]
    except av.InvalidDataError:
        return []


def _walk(file: BinaryIO, blocks: list[np.ndarray] | None) -> Index:
    table = array("q")
    length = 0
    with av.open(file, "r", format="mp3", metadata_errors="ignore") as container:
        stream = container.streams.audio[0]
        for packet in filter(lambda packet: packet.size, container.demux(stream)):
            decoded = _decoded(stream, packet)
            length += sum(map(len, decoded))
            table.extend((packet.pos or 0, packet.size, length))
            if blocks is not None:
                blocks += decoded
        return Index(stream.rate, stream.codec_context.name, np.array(table).reshape(-1, 3))


def decode_whole(file: BinaryIO) -> tuple[Index, np.ndarray]:
    blocks: list[np.ndarray] = []
    index = _walk(file, blocks)
    return index, np.concatenate(blocks) if blocks else np.zeros((0, 1), np.float32)


@lru_cache(maxsize=16)  # Many clips may be cut from one long file.
def index_of(path: Path, changed: int) -> Index:
    with path.open("rb") as file:
        return _walk(file, None)


class IndexedMp3:
    def __init__(self, file: BinaryIO, index: Index) -> None:
        self._file = file
        self._index = index
        self.rate = index.rate
        self.length = index.length

    def _blocks(self, first: int, stop: int) -> Iterator[np.ndarray]:
        packets = self._index.packets
        decoder = av.CodecContext.create(self._index.codec, "r")
        for number in range(max(0, first - _PREROLL_PACKETS), stop):
            position, size, end = packets[number].tolist()
            self._file.seek(position)
            decoded = _decoded(decoder, av.Packet(self._file.read(size)))
            before = int(packets[number - 1, 2]) if number else 0
            if number >= first and end > before:  # The encoder's padding is cut from the first and the last.
                block = np.concatenate(decoded)
                yield block[: end - before] if before else block[-end:]

    def read(self, start: int, count: int | None) -> np.ndarray:
        ends = self._index.packets[:, 2]
        stop = self.length if count is None else min(self.length, start + count)
        first = int(ends.searchsorted(start, "right"))
        samples = np.concatenate(list(self._blocks(first, int(ends.searchsorted(max(stop, start + 1))) + 1)))
        before = int(ends[first - 1]) if first else 0
        return samples[start - before : stop - before]
