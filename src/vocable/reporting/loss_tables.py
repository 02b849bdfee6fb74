"""A run's losses as loss.csv and epoch.csv, made anew from metrics.jsonl."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vocable.files import atomic


def _lines(metrics: Path) -> Iterator[dict[str, Any]]:
    with metrics.open("rb") as file:
        for text in file:
            try:
                line = json.loads(text)
            except ValueError:  # Training may be in the middle of writing it.
                continue
            if isinstance(line, dict):
                yield line


def write_loss_tables(run: Path) -> list[Path]:
    """Epochs of the main data count from 0, and on through the stages. Each has its last validation loss, if any."""
    paths, metrics = [run / "loss.csv", run / "epoch.csv"], run / "metrics.jsonl"
    sums: dict[int, tuple[float, int]] = {}
    validation: dict[int, float] = {}
    stage, first, done, epoch = None, 0, 0.0, -1
    with atomic(paths[0]) as partial, partial.open("w", encoding="utf-8") as file:
        file.write("epoch,step,loss\n")
        for line in _lines(metrics) if metrics.is_file() else ():
            if line.get("stage") != stage:
                stage, first, done = line.get("stage"), epoch + 1, 0.0
            if line.get("loss") is not None:
                epoch = first + math.floor(done)
                if line.get("source", "main") == "main":
                    done = line["epoch"]
                file.write(f"{epoch},{line['step']},{line['loss']}\n")
                total, count = sums.get(epoch, (0.0, 0))
                sums[epoch] = total + line["loss"], count + 1
            elif line.get("valid/loss") is not None and epoch >= first:
                validation[epoch] = line["valid/loss"]
    rows = (f"{epoch},{total / count},{validation.get(epoch, '')}\n" for epoch, (total, count) in sums.items())
    with atomic(paths[1]) as partial:
        partial.write_text("epoch,avg_train_loss,avg_val_loss\n" + "".join(rows), encoding="utf-8")
    return paths
