"""The settings that every recipe has. They lie apart from the engine, so that opening a model imports none of it."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, ValidationError, WrapValidator, model_validator

from vocable.config import Config, MayChangeOnResume
from vocable.data.config import DataConfig
from vocable.hub import REPOSITORY
from vocable.models import Device

ORIGIN_FILE = "training.json"
"""In a model folder: its `preset`, its published `base`, and whether it was trained on `synthetic` speech."""

BUILTIN_BASE = "builtin"
"""As `model.base`: the model that a recipe ships with."""

EVALUATIONS = 5
"""In a run that does not set `eval_every`."""

BUDGET_KEYS = ("steps", "epochs", "minutes", "stage_steps", "min_steps")


def metric_name(select: str) -> str:
    """A metric as a stage names it, without the prefix that the logs give it."""
    return select.removeprefix("valid/").removeprefix("sample/")


def log_spaced(steps: int) -> int:
    """How often `log` is due in so many steps: at each power of two, and at the last."""
    return (steps - 1).bit_length() + 1


def _one_message(value: Any, check: Any) -> Any:
    try:
        return check(value)
    except ValidationError:
        raise ValueError("give a number of steps from 1 on, `epoch` or `log`") from None


Interval = Annotated[PositiveInt | Literal["epoch", "log"], WrapValidator(_one_message)]


class WandbConfig(Config):
    project: str | None = None
    """Set it to log to Weights & Biases."""
    name: str | None = None
    """By default, that of the run's folder."""
    id: str | None = Field(None, pattern=r"^[\w.-]+$")
    """A W&B run to resume. By default a resumed run finds its own."""
    group: str | None = None
    """The group that the run is listed under."""
    samples: bool = False
    """Send every sample too, with the recordings and transcripts beside them."""


class PushConfig(Config):
    repo: str | None = None
    """Set it to push the model to the hub when the run is finished."""
    tag: str | None = Field(None, pattern=r"^\w+([.-]+\w+)*$")
    """A git tag for the commit of the finished model, so that one repository can hold several runs."""
    every_save: bool = False
    """Push the current weights at each checkpoint too."""
    allow_public: bool = False
    """Push even if the repository exists and is public."""
    with_recordings: bool = False
    """Push the real reference clips that a model keeps, and their transcripts."""

    @model_validator(mode="after")
    def _check_repo(self) -> "PushConfig":
        if (self.repo is not None or self.every_save or self.tag) and not REPOSITORY.fullmatch(self.repo or ""):
            raise ValueError("repo must be given as OWNER/NAME")
        return self


class TrainConfig(Config):
    steps: Annotated[int | None, MayChangeOnResume] = Field(None, ge=1)
    """Optimizer steps. Wins over `minutes`, which wins over `epochs`."""
    epochs: Annotated[float | None, MayChangeOnResume] = Field(None, gt=0, le=100_000)
    """Passes over the main data; fractions work."""
    min_steps: Annotated[int | None, MayChangeOnResume] = Field(None, ge=1)
    """With a budget in epochs: at least this many steps, however small the data."""
    minutes: Annotated[float | None, MayChangeOnResume] = Field(None, gt=0)
    """For training and its evaluations. Turned into steps once, from a short timing."""
    stage_steps: Annotated[dict[str, int] | None, MayChangeOnResume] = None
    """How `steps` is divided, in a recipe of several stages."""

    seed: int = Field(0, ge=0, lt=2**63)
    """Fixes the first weights, the order of the data and dropout."""
    tokens_per_step: int = Field(16384, ge=1)
    """Positions in one optimizer step, over all devices."""
    rows_per_step: int | None = Field(None, ge=1)
    """Rows in one optimizer step, whatever their lengths. It takes the place of `tokens_per_step`."""
    tokens_per_batch: Annotated[int | None, MayChangeOnResume] = Field(None, ge=1)
    """Positions in one forward pass. It sets the memory used, and not the result."""

    optimizer: Literal["adamw", "soap"] = "adamw"
    """SOAP is AdamW in each weight matrix's eigenbasis. A small network learns in fewer steps with it."""
    lr: float = Field(1e-4, ge=0)
    """The peak learning rate."""
    schedule: Literal["cosine", "linear", "inverse_sqrt", "constant"] = "cosine"
    """How the learning rate falls after the warm-up."""
    warmup_steps: int | None = Field(None, ge=0)
    """Steps in which the learning rate rises to its peak."""
    warmup_fraction: float = Field(0.05, ge=0, le=1)
    """Without `warmup_steps`: their share of the steps that the run was started with."""
    skip_steps: int = Field(0, ge=0)
    """Steps that `model.base` has taken in another trainer. The count, schedule and budget continue from there."""
    final_lr_fraction: float = Field(0.0, ge=0, le=1)
    """Where the decay ends, as a share of the peak."""
    betas: tuple[Annotated[float, Field(ge=0, lt=1)], Annotated[float, Field(ge=0, lt=1)]] = (0.9, 0.95)
    """The decay rates of AdamW's two moments."""
    eps: float = Field(1e-8, gt=0)
    """Added to the denominator of AdamW's update."""
    weight_decay: float = Field(0.01, ge=0)
    """AdamW's weight decay. Gains and biases are not decayed."""
    max_grad_norm: float | None = Field(1.0, gt=0)
    """The gradient is clipped to this norm, once a step."""

    eval_every: Annotated[Interval | None, MayChangeOnResume] = None
    """Steps, `epoch`, or `log` for steps 1, 2, 4, 8 and so on. By default, five times in a run."""
    save_every: Annotated[Interval | None, MayChangeOnResume] = None
    """By default, at each evaluation."""
    keep: Annotated[int | None, MayChangeOnResume] = Field(3, ge=1)
    """How many of the newest checkpoints to keep, besides the best. `null` keeps all."""
    select: Annotated[str | None, MayChangeOnResume] = None
    """The validation metric whose best weights become the model. By default the last weights do."""
    patience: Annotated[int | None, MayChangeOnResume] = Field(None, ge=1)
    """Stop after this many evaluations without a new best of `select` (or of the loss)."""

    device: Annotated[Device, MayChangeOnResume] = "auto"
    """`auto` takes CUDA, else the CPU. `mps` is untested, and is used only when it is named."""
    precision: Annotated[Literal["auto", "fp32", "bf16", "fp16"], MayChangeOnResume] = "auto"
    """The precision of the computation. `auto` is bf16 on CUDA (fp16 on older GPUs), and fp32 elsewhere."""
    compile: Annotated[bool | None, MayChangeOnResume] = None
    """By default, on CUDA in runs long enough to earn the wait back."""
    cuda_graphs: Annotated[bool | None, MayChangeOnResume] = None
    """Replay whole steps, where one GPU takes a step in one batch. By default, for small models."""
    parallel: Annotated[Literal["ddp", "fsdp"], MayChangeOnResume] = "ddp"
    """With several processes: `ddp` keeps a whole model on each, and `fsdp` shards it."""
    activation_checkpointing: Annotated[bool, MayChangeOnResume] = False
    """Compute each block again in the backward pass, to save memory."""
    optimizer_state: Annotated[Literal["fp32", "bf16"], MayChangeOnResume] = "fp32"
    """bf16, rounded stochastically, saves 4 bytes for each trained weight."""

    csv: Annotated[bool, MayChangeOnResume] = False
    """Keep loss.csv and epoch.csv in the run."""
    wandb: Annotated[WandbConfig, MayChangeOnResume] = WandbConfig()
    push: Annotated[PushConfig, MayChangeOnResume] = PushConfig()

    @property
    def selected(self) -> str | None:
        """`select`, as a stage names it."""
        return self.select and metric_name(self.select)


class Settings(Config):
    """The sections that every recipe has. A recipe's subclass adds its own, `model` among them."""

    recipe: str
    """The name of the recipe, which a settings file must give."""
    preset: str | None = None
    """A named set of defaults, such as a model's size."""
    data: DataConfig = DataConfig()
    train: TrainConfig = TrainConfig()
