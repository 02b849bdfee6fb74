"""Where a run's numbers and media go: metrics.jsonl, TensorBoard and the samples folder."""

import io
import json
import math
from collections.abc import Mapping
from typing import Any

import torch

from vocable.data.audio import write_wav
from vocable.engine.run_folder import RunFolder
from vocable.engine.stage import Sound
from vocable.files import atomic, write_errors


class Tracker:
    """Only the first rank has one. What an earlier attempt logged after `step` is dropped."""

    def __init__(self, run: RunFolder, step: int | None) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._run = run
        run.cut_metrics(step)
        with write_errors(run.path / "tensorboard"):
            self._board = SummaryWriter(run.path / "tensorboard", purge_step=0 if step is None else step + 1)

    def log(self, lines: list[dict[str, Any]]) -> None:
        """JSON has no infinity, so a value that is not finite is written as null."""
        with write_errors(self._run.metrics), self._run.metrics.open("a", encoding="utf-8") as file:
            for line in lines:
                odd = {name: None for name, item in line.items() if isinstance(item, float) and not math.isfinite(item)}
                file.write(json.dumps({**line, **odd}) + "\n")
                prefix = f"{line['stage']}/" if "stage" in line else ""
                for name, value in line.items():
                    if isinstance(value, float):
                        tag = name if name.startswith("valid/") else f"train/{name}"
                        self._board.add_scalar(prefix + tag, value, line["step"])

    def media(self, step: int, media: Mapping[str, Sound | str | bytes]) -> None:
        for name, item in media.items():
            path = self._run.path / "samples" / f"step-{step:08}" / name
            if isinstance(item, Sound):
                write_wav(path, item.waveform, item.sample_rate)
                if len(item.waveform) > 1:
                    self._board.add_audio(path.stem, torch.tensor(item.waveform).clamp(-1, 1), step, item.sample_rate)
                continue
            with atomic(path) as partial:
                partial.write_bytes(item.encode() if isinstance(item, str) else item)
            if isinstance(item, str):  # Indented, so that Markdown leaves users' text as it is.
                self._board.add_text(path.stem, "".join(f"    {line}\n" for line in item.splitlines()), step)
            elif path.suffix == ".png":
                import numpy as np
                from PIL import Image  # TensorBoard brings it.

                pixels = np.array(Image.open(io.BytesIO(item)).convert("RGB"))
                self._board.add_image(path.stem, pixels, step, dataformats="HWC")

    def close(self) -> None:
        with write_errors(self._run.path / "tensorboard"):
            self._board.close()
