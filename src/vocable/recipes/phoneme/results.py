"""What `segment` and `generate` give: utterances, to be saved a line each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from vocable.errors import UserError
from vocable.files import write_text


def output_file(path: str | PathLike[str], inputs: Sequence[Path] = ()) -> Path:
    found = Path(path).expanduser()
    if found.is_dir():
        raise UserError(f"{path} is a folder. Give a file name.")
    if found.exists() and any(item.exists() and found.samefile(item) for item in inputs):
        raise UserError(f"{path} is the data itself, which would be overwritten. Give another file name.")
    return found


@dataclass(frozen=True)
class Lines:
    lines: Sequence[str]
    """An utterance each, in the data's notation."""
    _summary: Mapping[str, Any]
    _inputs: Sequence[Path] = ()

    def save(self, path: str | PathLike[str]) -> None:
        write_text(output_file(path, self._inputs), "".join(f"{line}\n" for line in self.lines))

    def summary(self) -> dict[str, Any]:
        return {"utterances": len(self.lines), **self._summary}
