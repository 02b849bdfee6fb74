"""Reading a run's and a checkpoint's state as today's, whichever release wrote it.

The first release recorded less. What it left out is filled in here, so that no other code asks how old a file is.
"""

from pathlib import Path
from typing import Any

from vocable.config import read_yaml
from vocable.files import read_metadata
from vocable.reporting import upgraded_record
from vocable.settings import metric_name


def _selected_metric(folder: Path) -> str | None:
    config = folder / "config.yaml"
    select = read_yaml(config).get("train", {}).get("select") if config.is_file() else None
    return select and metric_name(select)


def read_run_record(path: Path) -> dict[str, Any]:
    """Return the content of a run.json.

    stages    for each stage that has ended, how it did
    finished  whether the model is that of the whole budget
    data      for each stage, the fingerprints of its sources, if they were recorded
    origin    `run`, where the run lay, and `base`, the digest of a local base model, if they were recorded
    """
    record: dict[str, Any] = {"data": {}, "origin": {}} | upgraded_record(read_metadata(path))
    for result in record.get("stages", {}).values():
        if "select" not in result:
            result["select"] = _selected_metric(path.parent)
    return record


def read_checkpoint_state(path: Path) -> dict[str, Any]:
    """Return the content of a state.json, whose `origin` is that of its run's record."""
    state: dict[str, Any] = {"origin": {}} | read_metadata(path)
    if "progress" in state and "metric" not in state["progress"]:
        state["progress"]["metric"] = _selected_metric(path.parent) or "loss"
    if "progress" in state and "watch" not in state["progress"]:
        state["progress"]["watch"] = {"first": None, "good_steps": [state.get("step")]}
    return state
