"""Making a model of a checkpoint.

Most checkpoints hold theirs. One with mostly frozen weights (LoRA) does not, as it would be many times the size of
the rest, and nor do those of the first release. Their stage is built again, from the run's data and its base.
"""

from pathlib import Path

from vocable.console import note
from vocable.data.store import INDEX
from vocable.engine.run.folder import RunFolder, add_missing
from vocable.errors import UserError
from vocable.files import read_metadata, write_errors, write_metadata
from vocable.models import CHECKSUMS_FILE
from vocable.ranks import Ranks
from vocable.recipes.base import Recipe, S
from vocable.training.lineage import lineage
from vocable.training.moved_inputs import base_of_run, follow_move
from vocable.training.saved_settings import read_saved


def run_of(checkpoint: Path) -> RunFolder:
    """The run that it lies in, if it does; also when it has been set aside."""
    parents = [*checkpoint.absolute().parents[1:3], *checkpoint.resolve().parents[1:3]]
    return RunFolder(next((folder for folder in parents if (folder / "run.json").is_file()), checkpoint))


def _choices_of_data(settings: S, run: RunFolder) -> list[S]:
    """Return the settings to try: with the run's stores, which outlast the user's files, and then unchanged."""

    def stored(name: str, source: str | None) -> str | None:
        stores = (run.store / name, run.store / f"{name}.tokens") if source else ()
        return next((str(store) for store in stores if (store / INDEX).is_file()), source)

    data = settings.data
    mix = {name: item.model_copy(update={"path": stored(f"mix-{name}", item.path)}) for name, item in data.mix.items()}
    data_config = data.model_copy(
        update={"train": stored("train", data.train), "valid": stored("valid", data.valid), "mix": mix}
    )
    if data_config.train != data.train and "more" in type(data).model_fields:  # The store has them all, joined.
        data_config = data_config.model_copy(update={"more": ()})
    return [settings.model_copy(update={"data": data_config}), settings] if data_config != data else [settings]


def rebuild(recipe: Recipe[S], folder: Path, scratch: Path) -> Path:
    """Write the model of the checkpoint in `folder` under `scratch`, and return its place. The run is only read."""
    import torch

    from vocable.engine.checkpoint import Checkpoint
    from vocable.engine.run.resuming import changed_sources
    from vocable.settings import ORIGIN_FILE

    checkpoint, run = Checkpoint.open(folder), run_of(folder)
    checkpoint.verify()
    note(f"Making a model of {folder}.")
    layer = follow_move(read_saved(recipe.settings, folder / "config.yaml").model_dump(mode="json"), folder)
    layer["train"] |= {"device": "cpu", "select": None}
    layer |= {"samples": 0} if "samples" in layer else {}
    if layer["model"].get("base"):
        layer["model"]["base"] = base_of_run(folder)
    reasons = []
    for number, settings in enumerate(_choices_of_data(recipe.settings.model_validate(layer), run)):
        stores = scratch / f"attempt-{number}" / "store"
        with write_errors(stores):  # A stand-in for the run, which has trained, so its codec and its split are kept.
            (stores.parent / "model").mkdir(parents=True)
            add_missing(run.store, stores)
        try:
            stage = next(item for item in recipe.stages(settings, stores, Ranks()) if item.name == checkpoint.stage)
        except UserError as error:
            reasons.append(str(error))
            continue
        if not changed_sources(checkpoint.state["data"], stage.fingerprints()):
            break
        reasons.append("The data has changed since.")
    else:
        raise UserError(
            f"{folder} holds only its trained weights, and needs its run's data and base model to become a model. "
            f"Put them back, or give the run's folder instead.\n{reasons[0]}"
        )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.train.seed)
        model = stage.build_model(True).eval()
    checkpoint.load_weights(model)
    target = scratch / "model"
    with write_errors(target), torch.no_grad():
        target.mkdir()
        stage.save_model(model, target)
    write_metadata(target / ORIGIN_FILE, lineage(recipe, settings, run.store))
    return target


def with_other_stages(model: Path, folder: Path, scratch: Path) -> Path:
    """A checkpoint has one stage's weights. Those of a stage that it lacks are the run's newest."""
    run = run_of(folder)
    stage = read_metadata(folder / "state.json").get("stage")
    if not run.exists() or run.record()["stages"].keys() <= {stage}:
        return model
    target = scratch / "whole"
    with write_errors(target):
        add_missing(model, target)
        add_missing(run.model, target)
        if not (model / CHECKSUMS_FILE).is_file():  # The run's checksums are of other weights.
            (target / CHECKSUMS_FILE).unlink(missing_ok=True)
    return target
