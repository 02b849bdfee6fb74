"""Telling a run that has diverged from one that is only noisy, by its training loss against its first step's."""

from dataclasses import dataclass, field
from statistics import median

from vocable.errors import RunError
from vocable.settings import TrainConfig

_WINDOW = 20
"""Steps. A spike that passes within half of them is no divergence."""
_LAST = 5
_LEAST_SCALE = 2.5
"""A rise counts relative to the first loss, or to this if that is smaller: a trained base may start near zero."""
_EXPLODED = 2.0
_WORSE = 0.5


class Diverged(RunError):
    """Its message gives the reason. What was kept, and `advice`, are added by whoever ends the run."""


def not_finite(step: int) -> Diverged:
    return Diverged(f"Training diverged: the loss or its gradient is not finite at step {step}.")


def advice(config: TrainConfig, fp16: bool) -> str:
    precision = " Or resume this one with train.precision=fp32, as fp16 may have overflowed." * fp16
    return (
        f"The usual cause is too high a learning rate. Start a run in another --out, with train.lr well below "
        f"{config.lr:g} or a longer train.warmup_steps.{precision}"
    )


@dataclass
class LossWatch:
    """Its fields are saved in each checkpoint."""

    first: dict[str, float] | None = field(default_factory=dict)
    """Each source's first loss. None in a run that began before these were kept, which is not judged."""
    recent: list[tuple[float, float]] = field(default_factory=list)
    """A record of the last steps: the loss, and the first loss of its source."""
    lowest: float = 0.0
    """The least median rise of a whole window. It stays 0 in a mix, whose shares may move to a harder source."""
    good_steps: list[int] = field(default_factory=list)
    """The steps of the last two checkpoints at which nothing was amiss."""
    just_saved: bool = False
    """A step's loss is that of the weights before it, so the last of them has yet to be borne out by the next."""

    def add(self, source: str, loss: float) -> None:
        if self.first is not None and source in self.first:
            self.recent = [*self.recent[1 - _WINDOW :], (loss, self.first[source])]
        elif self.first is not None:
            self.first[source] = loss
        if len(self.recent) == _WINDOW:
            self.lowest = min(self.lowest, self._rise(_WINDOW)) if len(self.first or ()) == 1 else 0.0
        if self.just_saved and self._rise(1) > _WORSE:
            self.good_steps.pop()
        self.just_saved = False

    def add_checkpoint(self, step: int) -> None:
        if max(self._rise(_LAST) - self.lowest, self._rise(1)) <= _WORSE:
            self.good_steps, self.just_saved = [*self.good_steps[-1:], step], True

    def _rise(self, steps: int) -> float:
        rises = [(loss - first) / max(abs(first), _LEAST_SCALE) for loss, first in self.recent[-steps:]]
        return median(rises or [0.0])

    @property
    def has_exploded(self) -> bool:
        """So far above its start, for so long, that there is no point in continuing."""
        return len(self.recent) == _WINDOW and self._rise(_WINDOW) > _EXPLODED

    @property
    def is_worse(self) -> bool:
        """Than before training, or than its best stretch. A run may pass through this, but must not end in it."""
        return max(self._rise(_LAST), min(self._rise(_LAST), self._rise(_WINDOW)) - self.lowest) > _WORSE

    def failure(self, step: int) -> Diverged:
        loss, first = max(self.recent[-_LAST:], key=lambda pair: pair[0] - pair[1])
        low = f" fell to {first + self.lowest * max(abs(first), _LEAST_SCALE):.3g}," if self.lowest else ""
        return Diverged(
            f"Training diverged: the loss began at {first:.3g},{low} and had risen to {loss:.3g} by step {step}."
        )
