"""Writing a model for another library, and proving the result by reloading it."""

import gc
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vocable import hub
from vocable.api.generation import opened
from vocable.config import read_yaml
from vocable.console import note
from vocable.errors import RunError, UserError, require
from vocable.exporting.credits import credits, published_base
from vocable.exporting.exporter import TRANSFORMERS, Exporter, RecordingsExporter, Target
from vocable.exporting.folder import ExportFolder, origin_digest
from vocable.files import read_json
from vocable.hub import CARD_FILE, LOCAL_BASE, REPOSITORY, Repository, as_code, as_text, model_card
from vocable.models import MODEL_FILE, is_checkpoint, model_folder, write_checksums
from vocable.recipes import recipe_of
from vocable.recipes.base import Recipe
from vocable.settings import BUILTIN_BASE
from vocable.speaking.model_text import TEXT_FILE, ModelText
from vocable.speech.codecs.base import saved_codec
from vocable.training.moved_inputs import base_of_run

_DTYPES = {"fp32": "float32", "bf16": "bfloat16"}
_TOLERANCE = 1e-3
"""Share of the largest logit. Summing in another order gives about a thousandth of this."""


@dataclass(frozen=True)
class Options:
    """The command's options that decide what is written."""

    format: str | None
    dtype: str
    adapter: bool
    base: str | None
    push: str | None
    with_recordings: bool
    reference_text: str | None
    speaker: str | None = None

    def check(self) -> None:
        if self.dtype not in _DTYPES:
            raise UserError(f"--dtype is {self.dtype}. Choose from: {', '.join(_DTYPES)}.")
        if self.adapter and self.dtype != "fp32":
            raise UserError("An adapter is written in fp32. Leave --dtype out.")
        if self.base is not None and not self.adapter:
            raise UserError("--base names the model that an adapter goes on. Add --adapter, or leave it out.")
        if self.push is not None and not REPOSITORY.fullmatch(self.push):
            raise UserError(f"--push {self.push} must be given as OWNER/NAME.")
        if self.reference_text is not None and (self.with_recordings or not self.reference_text.strip()):
            raise UserError("--reference-text takes a sentence to speak in place of --with-recordings. Give just one.")


def _history(source: Path, recipe: Recipe) -> tuple[str | None, dict[str, Any]]:
    """The base and the stages' results, of a run, a checkpoint, or a model that is still in one."""
    run = source.resolve().parent if source.resolve().name == "model" and (source / MODEL_FILE).is_file() else source
    if is_checkpoint(run):
        results = {"": {"model_step": read_json(run / "state.json")["step"]}}
    elif (run / "run.json").is_file() and (run / "config.yaml").is_file():
        results = read_json(run / "run.json").get("stages", {})
    else:
        return None, {}
    return base_of_run(run) or (None if read_yaml(run / "config.yaml").get("preset") else recipe.default_base), results


def _holdings(folder: Path, options: Options) -> list[str]:
    """What an export gives away, read from its files."""
    saved = read_json(folder / MODEL_FILE) if (folder / MODEL_FILE).is_file() else {}
    held = ["the adapter's weights" if options.adapter else "the weights", "the tokenizer"]
    if (saved_codec(folder) or {}).get("name") == "builtin":
        held.append("a codec that was fitted to the training audio")
    if speakers := saved.get("speakers"):
        held.append(f"the names of {len(speakers):,} speaker(s)")
    if ModelText.read(folder).front_end.lexicon:
        held.append("the pronunciation lexicon")
    clips = len(saved.get("references", ()))
    if clips and options.with_recordings:
        return [*held, f"{clips:,} real recording(s), as codes, with their transcripts"]
    return [*held, *[f"{clips:,} reference clip(s) spoken by the model"] * bool(clips), "no recording or transcript"]


def _card(
    exporter: Exporter, recipe: Recipe, name: str, results: Mapping[str, Any], made: Mapping[str, Any], folder: Path
) -> str:
    target = exporter.target
    difference = made["logit_difference"]
    base = target.base if target.base and hub.public_base(target.base) not in (LOCAL_BASE, BUILTIN_BASE) else None
    if base is None and not target.adapter:
        base = published_base(folder)
    kind = "A LoRA adapter" if target.adapter else "A model"
    facts = [f"{kind} trained with Vocable's `{recipe.name}` recipe" + (f", from {as_code(base)}." if base else ".")]
    for result in results.values():
        facts.append(f"Its weights are those of step {result['model_step']:,}.")
        if result.get("valid") and result["model_step"] == result["checkpoint"]:
            scores = (f"{as_text(key)} {score:.4g}" for key, score in result["valid"].items())
            facts.append(f"Validation: {', '.join(scores)}.")
    if target.adapter and base is None:
        facts.append(f"Its base is not on the hub: get it from the adapter's owner, and put it in `{LOCAL_BASE}`.")
    if ModelText.read(folder).front_end.normalizer and exporter.keeps_text:
        facts.append("It was trained on numbers written as words, so write them that way outside Vocable.")
    check = f"Reloaded with {exporter.reader}, its {exporter.compared} differ from the trained model's "
    check += f"by at most {difference:.2g}."
    metadata = {
        "library_name": exporter.reader if target.format == TRANSFORMERS else None,
        "pipeline_tag": exporter.task,
        "base_model": base,
        "tags": ["vocable", recipe.name],
    }
    holds = f"It holds: {'; '.join(made['holds'])}."
    parts = [" ".join(facts), holds, *exporter.usage(name), check, credits(folder)]
    return model_card(name.rpartition("/")[2], metadata, parts)


def _write_and_compare(exporter: Exporter, folder: Path) -> float:
    """Returns the largest difference from the trained model. Rounding to a smaller type is not counted as a fault."""
    import torch

    target = exporter.target
    with torch.no_grad():
        expected = trained = exporter.logits()
        dtype = getattr(torch, target.dtype)
        if dtype != torch.float32:
            for parameter in exporter.model.parameters():
                parameter.copy_(parameter.to(dtype))
            expected = exporter.logits()
        exporter.write(folder)
        hub.remove_paths(folder)
        del exporter.model
        gc.collect()
        note(f"Reloading the export with {exporter.reader}.")
        reloaded = exporter.reloaded_logits(folder)
        fault = (reloaded - expected).abs().max().item()
        limit = _TOLERANCE * max(expected.abs().max().item(), 1)
        for name, dtype in (("bf16", torch.bfloat16), ("fp16", torch.float16)):
            if target.adapter and fault > limit:
                note(f"Reloading it on the base rounded to {name}, as training on a GPU may have held that.")
                exporter.rounds_base = dtype
                fault = (exporter.reloaded_logits(folder) - expected).abs().max().item()
    if not fault <= limit:
        if target.adapter:
            raise UserError(
                f"On {target.base} the adapter's logits are off by {fault:.2g}, so those are not the weights that it "
                "was trained on. Name them with --base, or leave --adapter out."
            )
        raise RunError(
            f"The export's {exporter.compared} are off by {fault:.2g} in {exporter.reader}, so it was not kept."
        )
    return (reloaded - trained).abs().max().item()


def _target(name: str, folder: Path, recipe: Recipe, options: Options, recorded: str | None) -> Target:
    """Checked, with no model loaded."""
    if not recipe.export_formats:
        raise UserError(
            f"The {recipe.name} recipe has no export format: only Vocable runs its models. To share it, copy the "
            "run's model folder, or add train.push.repo=OWNER/NAME to its training command, which then only pushes."
        )
    if ModelText.read(folder).front_end.g2p:
        raise UserError(
            f"{name} reads phonemes (text.g2p=true), and other libraries would give it spelling. To share it, copy the "
            "run's model folder. For an export, train with text.g2p=false."
        )
    format = options.format or recipe.export_formats[0]
    if format not in recipe.export_formats:
        known = ", ".join(recipe.export_formats)
        raise UserError(f"--format is {format}. For {recipe.name}, choose from: {known}.")
    if options.speaker is not None and format != "piper":
        raise UserError("--speaker is for the piper format. Leave it out.")
    target = Target(format, _DTYPES[options.dtype], options.adapter, options.base or recorded, options.speaker)
    if not target.adapter:
        return target
    if target.format != TRANSFORMERS:
        raise UserError(f"The {target.format} format has no adapters. Leave --adapter out to merge them.")
    if not (folder / MODEL_FILE).is_file() or not read_json(folder / MODEL_FILE).get("lora", {}).get("rank"):
        raise UserError(f"{name} was not trained with LoRA, so it has no adapter. Leave --adapter out.")
    if target.base is None:
        raise UserError(f"{name} has no record of its base. Leave --adapter out, or give --base.")
    base = model_folder(hub.fetch(target.base, ["*.json"], hint="Say where the adapter's base is with --base."))
    require("peft", "lora", "--adapter")
    return replace(target, base=os.fspath(base.resolve())) if Path(target.base).expanduser().is_dir() else target


def _fill(destination: ExportFolder, name: str, source: Path, options: Options) -> dict[str, Any]:
    """Write and check the model `name`, which is in the folder `source`."""
    work = destination.work
    with opened(name) as model:
        folder = model_folder(source if model == name else Path(model))
        recipe = recipe_of(folder)
        base, results = _history(source, recipe)
        exporter = recipe.exporter(
            model, replace(_target(name, folder, recipe, options, base), name=destination.path.name)
        )
        if isinstance(exporter, RecordingsExporter) and not options.with_recordings:
            exporter.replace_recordings(options.reference_text)
        if (folder / TEXT_FILE).is_file() and exporter.keeps_text and not options.adapter:
            shutil.copyfile(folder / TEXT_FILE, work / TEXT_FILE)
        made = {
            "format": exporter.target.format,
            "lora": ("adapter" if options.adapter else "merged") if exporter.has_adapter else None,
            "reloaded_with": exporter.reader,
            "logit_difference": _write_and_compare(exporter, work),
            "holds": exporter.holdings() or _holdings(work, options),
        }
        card = _card(exporter, recipe, options.push or destination.path.name, results, made, folder)
        if (work / MODEL_FILE).is_file():
            write_checksums(work)
        exporter.pack(work, card)
        for limit in exporter.limits():
            note(limit)
    (work / CARD_FILE).write_text(card, encoding="utf-8", errors="replace")
    return made


def export_model(name: str, out: Path, options: Options, allow_public: bool) -> dict[str, Any]:
    options.check()
    if allow_public and options.push is None:
        raise UserError("--allow-public is for a push. Add --push OWNER/NAME, or leave it out.")
    destination = ExportFolder(out)
    fetched = hub.fetch(name, ["*.json"])
    source = fetched if is_checkpoint(fetched) else model_folder(fetched)
    if destination.path.is_relative_to(source.resolve()):
        raise UserError(f"{out} is inside the model. Give --out a new or empty folder elsewhere.")
    repository = None if options.push is None else Repository(options.push, allow_public, "--allow-public")
    if repository is not None:
        repository.check()
    origin = origin_digest(source, options)
    with destination.claimed(origin) as record:
        if record is None:
            record = destination.finish(origin, _fill(destination, name, fetched, options))
        else:
            note(f"{out} holds this export already.")
    result = {"out": os.fspath(out), **record["result"]}
    if repository is not None:
        note(f"Pushing {out} to {repository.name}.")
        try:
            result["pushed"] = repository.upload(out, record["files"], f"Export in the {result['format']} format")
        except RunError as error:
            raise RunError(f"{error}\nThe export is complete in {out}, and the same command only pushes.") from error
    return result
