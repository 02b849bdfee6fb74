"""A model as upstream's checkpoints and configs, for thuhcsi/VoxInstruct. Vocable opens the export again."""

import shlex
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from tokenizers import Tokenizer
from torch import nn

from vocable.errors import UserError
from vocable.exporting.exporter import Exporter, Target, write_json
from vocable.hub import as_code
from vocable.nn.stack import llama_fields
from vocable.nn.weights import WEIGHTS_FILE, write_tensors
from vocable.recipes.voxinstruct.batches import Row, nar_batch, scored_batch
from vocable.recipes.voxinstruct.config import PUBLISHED_STACK, STAGES, Architecture, DropConfig
from vocable.recipes.voxinstruct.convert import Weights
from vocable.recipes.voxinstruct.layout import HIDDEN, Vocabulary
from vocable.recipes.voxinstruct.saved_model import ModelMetadata, SavedModel, open_model, write_folder
from vocable.recipes.voxinstruct.text_encoder import ADAPTED_LAYERS, SHAPE_KEYS

_CPU = torch.device("cpu")
_LORA_RANK = 16
_T5_PREFIX = "t5_model.base_model.model."
_STACKS = {"ar": "model.model", "nar": "model"}
_MODULES = {
    "text_projection": "prompt_fc",
    "segments": "embed_segments",
    "tokens": "embed_tokens",
    "targets": "embed_res",
    "head": "model.lm_head",
}
_PRETRAINED_PARTS = {
    "hubert_path": "./pretrained/hubert-base-checkpoint",
    "encodec_path": "./pretrained/encodec-checkpoint",
    "vocos_path": "./pretrained/vocos-encodec-24khz",
}


def _check_shape(name: str, description: ModelMetadata) -> None:
    """Refuse a model that upstream's code cannot build."""
    shapes = description.layout.shapes
    stack = shapes.stack
    buildable = PUBLISHED_STACK.model_copy(update=stack.model_dump(include={"layers", "width", "heads", "ffn"}))
    needs = {
        "model.pad_text=true": shapes.text_slots is None,
        "codec=encodec": description.codec.name != "encodec",
        "a T5 or mT5 as text_encoder.base": shapes.text_encoder["model_type"] not in ("t5", "mt5"),
        "the defaults of model.stack's kv_heads, head_width, norm_eps and rope": (
            llama_fields(stack, 0) != llama_fields(buildable, 0)
        ),
    }
    if missing := [need for need, is_missing in needs.items() if is_missing]:
        raise UserError(
            f"VoxInstruct's own code cannot run {name}. For that, train a model from its checkpoints, or from scratch "
            f"with {' and '.join(missing)}. To share this one for Vocable, copy the run's model folder."
        )


def _with_shared_table(encoder: Weights) -> dict[str, torch.Tensor]:
    """The encoder's weights as those of an `MT5EncoderModel`."""
    renamed = {f"encoder.{name}": weight for name, weight in encoder.items()}
    return {"shared.weight": encoder["embed_tokens.weight"], **renamed}


def _adapted_encoder(encoder: Weights) -> dict[str, torch.Tensor]:
    """With the adapters that upstream's configs expect, as they are before training: ours are folded in already."""
    generator = torch.Generator().manual_seed(0)
    tensors = {}
    for name, weight in _with_shared_table(encoder).items():
        layer = _T5_PREFIX + name.removesuffix(".weight")
        if layer.rpartition(".")[2] not in ADAPTED_LAYERS:
            tensors[_T5_PREFIX + name] = weight
            continue
        outputs, inputs = weight.shape
        bound = inputs**-0.5
        down = torch.empty(_LORA_RANK, inputs).uniform_(-bound, bound, generator=generator)
        tensors[f"{layer}.base_layer.weight"] = weight
        tensors[f"{layer}.lora_A.default.weight"] = down.to(weight.dtype)
        tensors[f"{layer}.lora_B.default.weight"] = weight.new_zeros(outputs, _LORA_RANK)
    return tensors


def _upstream_weights(stage: str, model: Any) -> dict[str, torch.Tensor]:
    weights = {name: item for name, item in model.state_dict().items() if not name.startswith("text_encoder.")}
    tensors = _adapted_encoder(model.text_encoder.state_dict())
    size = model.vocabulary.size
    # Its stack is a whole Llama model, whose token table is never used.
    tensors[f"{_STACKS[stage]}.embed_tokens.weight"] = torch.zeros_like(weights["tokens.weight"][:size])
    if stage == "nar":
        tables = weights.pop("tokens.weight").unflatten(0, (-1, size)).clone()
        tables[1:, HIDDEN] = 0  # For a hidden code we read the first table's row, and upstream each table's own.
        tensors |= {f"all_embed_tokens.{number}.weight": table for number, table in enumerate(tables)}
        tensors |= {f"out_proj.{number}.weight": head for number, head in enumerate(weights.pop("heads"))}
    modules = {**_MODULES, "stack": _STACKS[stage]}
    for name, tensor in weights.items():
        module, _, rest = name.partition(".")
        tensors[f"{modules[module]}.{rest}"] = tensor
    return tensors


def _hyperparameters(stage: str, shapes: Architecture, text_width: int, mt5_path: str) -> dict[str, Any]:
    """The keys that its networks, its data set and its inference script read."""
    ids = Vocabulary.of(shapes)
    drop = DropConfig()
    by_stage: dict[str, dict[str, Any]] = {
        "ar": {"text_free_g_ratio": drop.ar_text, "st_free_g_ratio": drop.units},
        "nar": {"text_free_g_ratio": drop.nar_text, "at_free_g_ratio": drop.prompt, "mask_strategy": "cosine"},
    }
    return {
        "lang_num": len(shapes.languages),
        "lang_mapping": {language: number for number, language in enumerate(shapes.languages)},
        "st_token_num": shapes.units,
        "without_st": not shapes.units,
        "at_token_num": shapes.codebook_size,
        "at_res_num": shapes.codebooks,
        "bos_id": ids.begin,
        "eos_id": ids.end_of_units,
        **by_stage[stage],
        "description_free_g_ratio": drop.description,
        **_PRETRAINED_PARTS,
        "mt5_path": mt5_path,
        "mt5_out_dim": text_width,
        "apply_lora": True,
        "lora_r": _LORA_RANK,
        "lora_alpha": _LORA_RANK,
        "max_text_len": shapes.text_slots,
        "max_len": shapes.max_positions,
        "num_layers": shapes.stack.layers,
        "num_heads": shapes.stack.heads,
        "hidden_dim": shapes.stack.width,
        "ffn_inner_dim": shapes.stack.ffn,
        "ffn_act_func": "silu",
        "attn_dropout_p": 0.1,
    }


def _write_encoder(folder: Path, encoder: Any, tokenizer: Tokenizer) -> None:
    """Upstream builds its encoder and its tokenizer from such a folder, before it reads a checkpoint."""
    folder.mkdir()
    shapes = {key: getattr(encoder.config, key) for key in SHAPE_KEYS}
    write_json(folder / "config.json", shapes | {"model_type": "mt5"})
    tensors = _with_shared_table(encoder.state_dict())
    del tensors["encoder.embed_tokens.weight"]
    write_tensors(folder / WEIGHTS_FILE, tensors)
    tokenizer.save(str(folder / "tokenizer.json"))
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast"})


def _load_stages(saved: SavedModel) -> nn.ModuleDict:
    return nn.ModuleDict({stage: saved.load_stage(stage).eval() for stage in STAGES if stage in saved.weights})


class VoxInstructExporter(Exporter):
    task = "text-to-speech"

    def __init__(self, name: str, target: Target) -> None:
        super().__init__(target)
        saved = open_model(name, _CPU)
        _check_shape(name, saved.description)
        self._description = saved.description
        self.model = _load_stages(saved)
        self._stages = list(self.model)
        self._place = f"pretrained/{target.name}"

    @property
    def reader(self) -> str:
        return "vocable"

    def _logits(self, models: Any) -> torch.Tensor:
        layout = self._description.layout
        shapes = layout.shapes
        codes = np.random.default_rng(0).integers(shapes.codebook_size, size=(3, shapes.codebooks))
        tokens, first_frame = layout.sequence(1, np.arange(min(shapes.units, 2)), codes)
        tokens[-2:, 1:] = HIDDEN
        text = layout.text_tokens(['"Hello there."'])[0][: shapes.max_text_tokens]
        every = np.arange(len(tokens))
        row = Row(text, tokens, first_frame, every, every, shapes.codebooks - 1)
        logits = []
        for stage, model in models.items():
            inputs = (scored_batch if stage == "ar" else nar_batch)([row], shapes).inputs
            arguments = {name: inputs[name] for name in inputs.keys() - {"labels", "mask_ratios"}}
            logits.append(model.logits(**arguments).flatten())
        return torch.cat(logits)

    def logits(self) -> torch.Tensor:
        return self._logits(self.model)

    def write(self, folder: Path) -> None:
        layout = self._description.layout
        write_folder(folder, self._description, {})
        self.model.to(getattr(torch, self.target.dtype))
        encoder = self.model[self._stages[0]].text_encoder
        _write_encoder(folder / "mt5", encoder, layout.tokenizer)
        for stage, model in self.model.items():
            torch.save({"model": _upstream_weights(stage, model)}, folder / f"{stage}.pyt")
            settings = _hyperparameters(stage, layout.shapes, encoder.config.d_model, f"./{self._place}/mt5")
            text = yaml.safe_dump({"hparams": settings}, sort_keys=False)
            (folder / f"train_{stage}.yaml").write_text(text, encoding="utf-8")

    def reloaded_logits(self, folder: Path) -> torch.Tensor:
        return self._logits(_load_stages(open_model(str(folder), _CPU)))

    def limits(self) -> list[str]:
        absent = [stage for stage in STAGES if stage not in self._stages]
        limits = [f"It has no {stage} stage, so upstream's inference script needs another model's." for stage in absent]
        if self._description.units is not None:
            limits.append(
                "Upstream reads speech prompts with the HuBERT and k-means files in its hubert_path, so they work "
                "there only if those made this model's units."
            )
        return limits

    def usage(self, name: str) -> list[str]:
        speak = self._description.generate
        on_units = speak.units_on_codes if self._description.units else 1  # Without units, none were ever blanked.
        words = [
            "python inference.py --device cuda --synth_file examples/example_instructions.txt",
            f"--cfg_st_on_text {speak.text_on_units:g} --cfg_at_on_text {speak.text_on_codes:g}",
            f"--cfg_at_on_st {on_units:g} --nar_iter_steps {speak.nar_passes}",
        ]
        for stage in self._stages:
            files = {"config": f"train_{stage}.yaml", "ckpt": f"{stage}.pyt"}
            words += [f"--{stage}_{flag} {shlex.quote(f'{self._place}/{file}')}" for flag, file in files.items()]
        command = " \\\n    ".join(words)
        return [
            f"In a checkout of thuhcsi/VoxInstruct, put this folder at {as_code(self._place)}, and run:",
            f"```sh\n{command}\n```",
            *self.limits(),
            "`vocable generate` and `vocable serve` open it too.",
        ]
