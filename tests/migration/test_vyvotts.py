from pathlib import Path

import numpy as np
import pytest

import vocable
from tests.support.commands import curve, logged
from tests.support.language_models import TEXT_TOKENS, published_row, save_lm
from tests.support.migration import assert_has, idle_keys, saved_steps
from tests.support.speech import write_jsonl

FINE_TUNING = """
# Model
model_name: "base"
tokenizer_name: "base"
codec_type: "mimi"
num_codebooks: 2   # 1-32
TTS_dataset: "speech.jsonl"
epochs: 2
batch_size: 4
number_processes: 8
pad_token: 265
save_steps: 5
learning_rate: 1.0e-2
save_folder: "run"
project_name: "voices"
run_name: "first"
"""
PRETRAINING = FINE_TUNING + 'text_QA_dataset: "text.jsonl"\n'


@pytest.mark.parametrize(
    ("lines", "weights"),
    [("ratio: 2:1", (2, 1)), ("ratio: '3:2'\nfinal_ratio: 0:1", (1.5, 0)), ("ratio: 3", (3, 3)), ("ratio: 0", None)],
)
def test_ratios_become_the_text_sources_weights(translated, lines, weights):
    Path("old.yaml").write_text(PRETRAINING + lines)
    settings, printed = translated("orpheus --config old.yaml --nproc 8")
    assert_has(settings, {"train.schedule": "cosine", "train.rows_per_step": 32, "train.parallel": "fsdp"})
    assert (settings.get("data.mix.text.weight"), settings.get("data.mix.text.final_weight")) == (
        weights or (None, None)
    )
    assert idle_keys(printed) == {"pad_token", "project_name", "run_name"} | (set() if weights else {"text_QA_dataset"})


def test_fine_tuning_with_later_keys_and_overrides(translated, refused):
    later = "gradient_accumulation_steps: 2\nwarmup_ratio: 0.05\nmax_steps: 90\nseed: 1\nmy_note: x\n"
    Path("old.yaml").write_text(FINE_TUNING + later)
    settings, printed = translated(
        "old.yaml --data other --out new learning_rate=3e-5 tokenizer_name=t codec_type=snac"
    )
    expected = {"data.train": "other", "out": "new", "train.lr": 3e-5, "train.schedule": "linear", "train.steps": 90}
    expected |= {"train.rows_per_step": 8, "train.warmup_steps": None, "train.seed": 1, "model.tokenizer": "t"}
    assert_has(settings, expected | {"codec": "snac", "codebooks": None, "loss.prompt": True})
    idle = "TTS_dataset save_folder epochs my_note num_codebooks number_processes pad_token project_name run_name"
    assert idle_keys(printed) == set(idle.split()) and "train.rows_per_step=64" in printed
    assert "whose recipe is orpheus" in refused("csm --config old.yaml")
    assert "ratio is 1:0" in refused("old.yaml text_QA_dataset=text ratio=1:0")


def test_a_pretraining_config_trains_with_its_mix_and_takes_over_an_old_checkpoint(train, mimi_folder):
    random = np.random.default_rng(0)
    speech = [published_row([256, 70 + n], random.integers(8, size=(3, 2)), size=64) for n in range(12)]
    write_jsonl(Path("speech.jsonl"), [{"input_ids": row} for row in speech])
    write_jsonl(Path("text.jsonl"), [{"input_ids": [256, 65 + n % 3, 66, 67, 257]} for n in range(40)])
    save_lm(Path("base"), "qwen3")
    Path("old.yaml").write_text(PRETRAINING + 'ratio: "2:1"\n')
    settings = {"codec_path": mimi_folder, "samples": 0, "train.device": "cpu"}
    run = Path(vocable.train("old.yaml", settings=settings)["run"])
    sources = "".join(line["source"][0] for line in logged(run))
    assert sources.count("m") == 6 and sources.startswith("tmt") and 8 <= sources.count("t") <= 10
    assert curve(run, "loss/main")[-1][1] < curve(run, "loss/main")[0][1] - 1
    assert saved_steps(run) == sorted({5, 10, 15, len(sources)})
    assert vocable.generate(run, text="F", max_seconds=0.2, device="cpu").sample_rate == 24000

    old = save_lm(Path("old/checkpoint-12"), "qwen3", vocab_size=TEXT_TOKENS + 2 * 64 + 11)
    (old / "tokenizer.json").unlink()
    (old / "tokenizer_config.json").unlink()
    (old / "trainer_state.json").write_text('{"global_step": 12}')
    train(f"old.yaml save_folder=old resume_from_checkpoint=true codec_path={mimi_folder} samples=0")
    assert curve(Path("old"), "lr") == curve(run, "lr")[12:]
