"""What VoxInstruct's own code does with a model. It runs in the environment of `make test-old-trainers`.

    python scripts/voxinstruct_reference.py CHECKOUT record ARCHIVE.zip
    python scripts/voxinstruct_reference.py CHECKOUT run EXPORT METADATA.json OUT.npz

CHECKOUT is a clone of thuhcsi/VoxInstruct. The tests' archive was recorded at commit e953295, with transformers 4.49.
`record` saves a tiny random model as that trainer does, with three utterances and what the code makes of them.
`run` loads an export in its trainer and in its inference script, and saves the same for it.

It runs on the CPU in fp32: plain attention stands in for the FlashAttention kernel, and no codec is loaded.
"""

import contextlib
import importlib
import io
import json
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import sentencepiece
import torch
import transformers
import yaml
from accelerate import Accelerator

UTTERANCES = {
    "a": {"transcript": "Good night.", "language": "en", "instruction": ['  A tired MAN says: "Good night."']},
    "b.wav": {"transcript": "晚安。", "language": "zh", "instruction": ["轻声说，“晚安。”"]},
    "c": {"transcript": "Tea?", "language": "en", "instruction": ['"Tea?"']},
}
SIZES = {"num_layers": 2, "num_heads": 2, "hidden_dim": 16, "ffn_inner_dim": 24, "mt5_out_dim": 12, "lora_r": 4}
GUIDANCE = {"cfg_st_on_text": 1.5, "cfg_at_on_text": 3.0, "cfg_at_on_st": 1.5}
COLUMN_STEP = 17
"""Every 17th logit is kept. The losses cover the rest."""
UNUSED = ("torchaudio", "encodec", "vocos", "utils.extract_hubert", "torch.utils.tensorboard")


def attention(query, key, value, padding, query_length, is_causal, softmax_scale=None, **_):
    """What the kernel computes. transformers still decides whether it is causal, and what is padding."""
    allowed = torch.ones(query_length, key.shape[1], dtype=torch.bool)
    if is_causal:
        allowed = allowed.tril(key.shape[1] - query_length)
    if padding is not None:
        allowed = allowed & padding.bool()[:, None, None]
    heads_first = [tensor.transpose(1, 2) for tensor in (query, key, value)]
    return torch.nn.functional.scaled_dot_product_attention(*heads_first, allowed, scale=softmax_scale).transpose(1, 2)


def use_checkout(checkout):
    importlib.import_module("peft")  # It looks for some of the unused packages, so it comes before their stand-ins.
    importlib.import_module("transformers.integrations.flash_attention")._flash_attention_forward = attention
    transformers.LlamaPreTrainedModel._check_and_enable_flash_attn_2 = classmethod(lambda _, config, **__: config)
    transformers.MT5EncoderModel  # noqa: B018
    sys.modules.update({name: mock.MagicMock() for name in UNUSED})
    sys.path.insert(0, str(checkout))


def stage_of(folder, stage):
    """Its settings, its untrained network and its trainer's class."""
    module = importlib.import_module(f"train_{stage}")
    settings = module.get_config_from_file(folder / f"train_{stage}.yaml").hparams
    network = getattr(module, f"VoxInstruct{stage.upper()}")(settings)
    return settings, network, getattr(module, f"{stage.upper()}ModelTrainer")


def write_mt5(folder):
    """With a SentencePiece file, as published, and the tokenizer.json that transformers converts it to."""
    folder.mkdir()
    texts = [entry["instruction"][0].capitalize() for entry in UTTERANCES.values()]
    ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    pieces = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=pieces,
        vocab_size=40,
        hard_vocab_limit=False,
        normalization_rule_name="identity",
        minloglevel=2,
        **ids,
    )
    (folder / "spiece.model").write_bytes(pieces.getvalue())
    transformers.T5TokenizerFast.from_pretrained(folder, extra_ids=0).save_pretrained(folder)
    sizes = {"vocab_size": 48, "d_model": SIZES["mt5_out_dim"], "d_kv": 8, "d_ff": 24, "num_layers": 2, "num_heads": 2}
    transformers.MT5EncoderModel(transformers.MT5Config(**sizes)).save_pretrained(folder)


@torch.no_grad()
def randomize(network):
    """Every weight matters, the adapters too. Values are coarse, so that they compress."""
    for name, tensor in network.named_parameters():
        if "norm" in name:
            tensor.uniform_(0.5, 1.5)
        else:
            tensor.normal_(std=0.15 if name.startswith("t5_model") else 0.25)
        tensor.mul_(4).round_().div_(4).add_(0.0)
    for module in network.modules():
        if isinstance(module, torch.nn.Embedding) and module.padding_idx is not None:
            module.weight[module.padding_idx] = 0  # It starts at zero, and gets no gradient.


def write_stage(checkout, folder, stage):
    from utils.optimizer import ScheduledOptim, get_optimizer

    settings = yaml.safe_load((checkout / "configs" / f"train_{stage}.yaml").read_text())["hparams"]
    settings |= {**SIZES, "mt5_path": str(folder / "mt5"), "train_path": [], "val_path": []}
    (folder / f"train_{stage}.yaml").write_text(yaml.safe_dump({"hparams": settings}))
    _, network, trainer = stage_of(folder, stage)
    randomize(network)
    scheduler = torch.optim.lr_scheduler.LambdaLR(get_optimizer(network.parameters()), ScheduledOptim().get_lr_scale)
    state = SimpleNamespace(accelerator=Accelerator(cpu=True), model=network, scheduler=scheduler)
    trainer.save(state, folder / f"checkpoint/{stage}_1800k.pyt", 1_800_000, not_save_optim=True)


def write_data(folder):
    generator = np.random.default_rng(0)
    for name in ("hubert", "acoustic"):
        (folder / name).mkdir(parents=True)
    for number, key in enumerate(UTTERANCES):
        name = key.removesuffix(".wav")
        np.save(folder / "hubert" / name, np.array([0, *generator.integers(500, size=number + 1), 499]).repeat(2))
        np.save(folder / "acoustic" / name, generator.integers(1024, size=(8, 9 - 2 * number)))
    (folder / "metadata.json").write_text(json.dumps(UTTERANCES, ensure_ascii=False, indent=1), encoding="utf-8")


@torch.no_grad()
def trained_on(folder, stage, checkpoint, metadata):
    """One padded batch of every utterance through the trainer's data set, network and loss. Nothing is dropped."""
    from utils.dataset import VoxDataset
    from utils.utils import compute_loss, sequence_mask

    settings, network, trainer = stage_of(folder, stage)
    trainer.load(SimpleNamespace(accelerator=Accelerator(cpu=True), model=network, scheduler=mock.Mock()), checkpoint)
    network.eval()
    network.text_free_g_ratio = network.st_free_g_ratio = network.at_free_g_ratio = 0
    data = VoxDataset([metadata], settings, eval_mode=True)
    text, text_lengths, first, lengths, tokens, segments, _ = data.collate_fn([data[n] for n in range(len(data))])
    masks = {"attention_mask": sequence_mask(lengths), "text_attn_mask": sequence_mask(text_lengths, text.shape[1])}
    outputs = {"text": text[:, : text_lengths.max()], "text_lengths": text_lengths}
    outputs |= {"tokens": tokens, "lengths": lengths, "segments": segments}
    if stage == "ar":
        logits = network(first, segments, text_ids=text, **masks).logits[:, text.shape[1] : -1]
        labels, scored = first[:, 1:], sequence_mask(lengths - 1)
    else:
        shown = []
        for table in network.all_embed_tokens:
            table.register_forward_pre_hook(lambda _, inputs: shown.append(inputs[0].clone()))
        network.embed_res.register_forward_pre_hook(lambda _, inputs: outputs.update(codebooks=inputs[0] + 1))
        logits, labels, scored, _ = network(tokens, segments, text_ids=text, **masks)
        outputs["shown"] = torch.stack(shown, -1)
    loss = compute_loss(logits, labels, scored)
    scored = scored.bool()
    outputs |= {"logits": logits[scored][:, ::COLUMN_STEP], "labels": labels[scored], "scored": scored, "loss": loss}
    return {f"{stage}.{name}": tensor.numpy() for name, tensor in outputs.items()}


def spoken(folder, checkpoints, metadata, tokens):
    """Its inference script on the first instruction, made to draw `tokens`: the guided logits, and the codes."""
    import inference

    guided, upcoming = [], iter(tokens)

    def choose(logits, **_):
        guided.append(logits[::COLUMN_STEP].clone())
        return torch.where(torch.arange(len(logits)) == next(upcoming), 0.0, -torch.inf)

    entry = next(iter(json.loads(Path(metadata).read_text(encoding="utf-8")).values()))
    decode = inference.EncodecModel.encodec_model_24khz().to().decode
    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.multiple(inference, top_k_top_p_filtering=choose, save_wav=mock.Mock()),
        mock.patch.object(torch, "bfloat16", torch.float32),
    ):
        torch.save({}, Path(scratch, "pytorch_model.bin"))
        Path(scratch, "requests").write_text(f"name|0|{entry['instruction'][0]}|\n", encoding="utf-8")
        read_config = inference.get_config_from_file

        def with_no_vocos(path):
            config = read_config(path)
            config.hparams.vocos_path = scratch
            return config

        options = {"synth_file": f"{scratch}/requests", "out_dir": scratch, "vocoder": "encodec", "nar_iter_steps": 1}
        for stage, checkpoint in checkpoints.items():
            options |= {f"{stage}_config": folder / f"train_{stage}.yaml", f"{stage}_ckpt": checkpoint}
        options |= GUIDANCE
        if read_config(options["ar_config"]).hparams.without_st:  # As an export's card says.
            options["cfg_at_on_st"] = 1.0
        with mock.patch.object(inference, "get_config_from_file", with_no_vocos):
            inference.main(SimpleNamespace(device="cpu", **options), "cpu")
    [(codes, _)] = decode.call_args.args[0]
    return {"guided_logits": torch.stack(guided).numpy(), "filled": codes[0].T.numpy()}


def outputs_of(folder, metadata):
    torch.manual_seed(0)
    random.seed(0)
    checkpoints = {stage: next(folder.rglob(f"{stage}*.pyt")) for stage in ("ar", "nar")}
    outputs = {"column_step": COLUMN_STEP}
    for stage, checkpoint in checkpoints.items():
        outputs |= trained_on(folder, stage, checkpoint, metadata)
    after_language = outputs["ar.tokens"][0, 2 : outputs["ar.lengths"][0], 0].tolist()
    return outputs | spoken(folder, checkpoints, metadata, after_language)


def record(checkout, archive):
    torch.manual_seed(0)
    # The schedule's state holds NumPy scalars, which the torch that it was written for loads without asking.
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        folder = Path("pretrained")
        (folder / "checkpoint").mkdir(parents=True)
        write_mt5(folder / "mt5")
        write_data(Path("data"))
        for stage in ("ar", "nar"):
            write_stage(checkout, folder, stage)
        np.savez("outputs.npz", **outputs_of(folder, "data/metadata.json"))
        shutil.make_archive(str(archive.with_suffix("")), "zip")


def run(checkout, export, metadata, out):
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        folder = shutil.copytree(export, Path("pretrained", export.name))  # As its card says.
        np.savez(out, **outputs_of(folder, metadata))


if __name__ == "__main__":
    checkout, *paths = (Path(word).resolve() for word in [sys.argv[1], *sys.argv[3:]])
    use_checkout(checkout)
    {"record": record, "run": run}[sys.argv[2]](checkout, *paths)
