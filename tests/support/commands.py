"""Running commands, and reading what runs leave behind."""

import json
from typing import NamedTuple

import torch
from safetensors.torch import load_file


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def assignments(settings):
    """Dotted settings as command-line words."""
    return [f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in settings.items()]


def logged(run, key="loss"):
    """The lines of a run's metrics.jsonl that have `key`."""
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if key in line]


def curve(run, key="loss"):
    return [(line["step"], line[key]) for line in logged(run, key)]


def model_weights(run):
    files = sorted((run / "model").rglob("*.safetensors"))
    assert files
    return {f"{path.relative_to(run)}:{name}": item for path in files for name, item in load_file(path).items()}


def assert_same_run(run, reference):
    """Bit for bit: the weights and every logged loss."""
    assert curve(run) == curve(reference)
    assert curve(run, "valid/loss") == curve(reference, "valid/loss")
    torch.testing.assert_close(model_weights(run), model_weights(reference), rtol=0, atol=0)


def assert_close_runs(run, reference, tolerance=2e-4):
    """Within rounding: every logged loss and gradient norm."""
    for key in ("loss", "grad_norm", "valid/loss"):
        torch.testing.assert_close(curve(run, key), curve(reference, key), rtol=tolerance, atol=tolerance)
