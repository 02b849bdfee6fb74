"""What csm-hf's own code does with a model. It runs in the environment of `make test-old-trainers`.

    python scripts/csm_hf_reference.py CHECKOUT record ARCHIVE.zip
    python scripts/csm_hf_reference.py CHECKOUT run EXPORT CONVERSATIONS.jsonl CODES.npz OUT.npz

CHECKOUT is a clone of thomasgauthier/csm-hf. The tests' archive was recorded at commit 4b006dc, with transformers 4.49.
`record` saves a tiny random model as that trainer does, with some conversations and what the code makes of them.
`run` loads an export, and saves the same for it.

No audio is read and no Mimi is loaded: each clip's codes are looked up by its name.
"""

import importlib
import json
import random
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

CODEBOOKS, CODES, AUDIO_IDS = 32, 16, 19
MARKERS = {"bos_token": "<|begin_of_text|>", "eos_token": "<|end_of_text|>"}
AMORTIZATION = 4
NEW_FRAMES = 4
FRAMES = {"a.wav": 3, "b.wav": 9, "c.wav": 2, "d.wav": 5}


def message(speaker, *items):
    content = [{"type": "audio", "url": item} if item in FRAMES else {"type": "text", "text": item} for item in items]
    return {"role": f"speaker_{speaker}", "content": content}


CONVERSATIONS = [
    {"messages": [message(0, "Tea?", "a.wav")]},
    {
        "messages": [message(12, "It's 4,", "c.wav", "über alles."), message(0, "Tea?"), message(1, "Sí.", "b.wav")],
        "training_mask": [False, True, True],
    },
    {"messages": [message(1, "d.wav"), message(0, "Tea?", "a.wav")], "training_mask": [False, True]},
]


class Codes(torch.nn.Module):
    """Stands in for both torchaudio and Mimi. A clip's waveform is its number."""

    sample_rate = 24000

    def __init__(self, codes):
        super().__init__()
        self.codes, self.marks_device = codes, torch.nn.Parameter(torch.zeros(1))

    def load(self, path):
        return torch.tensor([[list(self.codes).index(path)]]), self.sample_rate

    def encode(self, waveform):
        return torch.from_numpy(list(self.codes.values())[waveform.item()].T)[None]


def use_checkout(checkout):
    transformers.Trainer  # noqa: B018  It looks for torchaudio, so it comes before the stand-in.
    sys.modules.update({name: mock.MagicMock() for name in ("torchaudio", "moshi", "moshi.models")})
    sys.path.insert(0, str(checkout))
    return importlib.import_module("train")


def write_tokenizer(folder):
    """Of Llama 3's kind: byte-level BPE with its two markers."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=264, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(["Tea? It's 4, über alles."], trainer)
    tokenizer.add_special_tokens(list(MARKERS.values()))
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


@torch.no_grad()
def write_model(train, folder):
    """The published config, narrowed. Every weight matters, and values fit bf16."""
    folder.mkdir()
    published = train.CSMConfig()
    shared = {"intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = train.CSMConfig(
        text_vocab_size=write_tokenizer(folder).get_vocab_size(),
        audio_vocab_size=AUDIO_IDS,
        backbone_config=published.backbone_config.to_dict() | shared | {"hidden_size": 24, "head_dim": 12},
        decoder_config=published.decoder_config.to_dict() | shared | {"hidden_size": 16, "head_dim": 8},
    )
    model = train.CSMModel(config)
    for tensor in model.parameters():
        tensor.normal_(mean=float(tensor.ndim == 1), std=0.25)
    model.bfloat16().save_pretrained(folder)


@torch.no_grad()
def outputs_of(train, folder, conversations, codes):
    """One padded batch of every conversation through the trainer's data set, collator and model; then generation."""
    random.seed(0)
    plain = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"), **MARKERS)
    with mock.patch.object(train.AutoTokenizer, "from_pretrained", return_value=plain):
        tokenizer = train.load_llama3_tokenizer()
    train.torchaudio = Codes(codes)
    processor = train.CSMProcessor(tokenizer, train.torchaudio)
    processor.amortization_ratio = AMORTIZATION
    data = train.CSMAudioTextDataset(conversations, processor=processor, num_train_epochs=1)
    rows = [data[number] for number in range(len(data))]
    batch = train.CSMDataCollator(tokenizer.eos_token_id)(rows)

    model, report = train.CSMModel.from_pretrained(folder, torch_dtype=torch.float32, output_loading_info=True)
    if any(report.values()):
        sys.exit(f"The weights in {folder} do not fit: {report}")
    outputs = dict(batch)
    hooks = [
        model.codebook0_head.register_forward_hook(lambda _, __, logits: outputs.update(logits=logits)),
        model.decoder.register_forward_hook(lambda _, __, result: outputs.update(decoder_states=result[0])),
    ]
    result = model.eval()(**batch)
    for hook in hooks:
        hook.remove()
    states = outputs.pop("decoder_states")[:, 1:-1].transpose(0, 1)
    outputs["decoder_logits"] = (states @ model.audio_head).transpose(0, 1)
    outputs |= {name: result[name] for name in ("loss", "backbone_loss", "decoder_loss")}

    prompt = processor([*data.data[0]["messages"], message(1, "Sí.")], audios=[train.torchaudio.load("a.wav")[0][0]])
    del prompt["labels"]
    outputs["greedy"] = model.generate(**prompt, max_new_frames=NEW_FRAMES, topk=1)[0]
    return {"amortization": AMORTIZATION, **{name: tensor.numpy() for name, tensor in outputs.items()}}


def record(train, archive):
    torch.manual_seed(0)
    generator = np.random.default_rng(0)
    codes = {name: generator.integers(CODES, size=(frames, CODEBOOKS)) for name, frames in FRAMES.items()}
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_model(train, root / "model")
        (root / "conversations.jsonl").write_text("".join(json.dumps(line) + "\n" for line in CONVERSATIONS))
        np.savez(root / "codes.npz", **codes)
        np.savez(root / "outputs.npz", **outputs_of(train, root / "model", root / "conversations.jsonl", codes))
        shutil.make_archive(str(archive.with_suffix("")), "zip", root)


def run(train, export, conversations, codes, out):
    np.savez(out, **outputs_of(train, export, conversations, dict(np.load(codes))))


if __name__ == "__main__":
    {"record": record, "run": run}[sys.argv[2]](use_checkout(sys.argv[1]), *map(Path, sys.argv[3:]))
