import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import vocable
from tests.recipes.csm import published_models as models
from tests.support.commands import assert_same_run, curve
from tests.support.migration import assert_has, idle_keys, saved_steps
from tests.support.speech import read_jsonl, write_jsonl
from vocable.corpus.prepared import SpeechCorpus


def write_conversations(path, tones, count):
    def message(row, role):
        return {
            "role": role,
            "content": [{"type": "text", "text": row["text"]}, {"type": "audio", "url": row["audio"]}],
        }

    rows = read_jsonl(tones)
    pairs = zip(rows[:count], rows[-count:], strict=True)
    return write_jsonl(Path(path), [{"messages": [message(a, "speaker_0"), message(b, "speaker_1")]} for a, b in pairs])


def test_flags_that_are_left_out_have_csm_hfs_defaults(translated):
    settings, printed = translated("--train_file a.jsonl --output_dir 'my run' --nproc 2")
    expected = {"model.base": "thomasgauthier/csm-1b-hf", "model.decoder_fraction": 1 / 16, "out": "my run"}
    expected |= {"train.lr": 5e-6, "train.epochs": 3, "train.rows_per_step": 16, "train.schedule": "linear"}
    expected |= {"train.warmup_steps": 0, "train.betas": [0.9, 0.999], "train.weight_decay": 0, "train.seed": 42}
    assert_has(settings, expected | {"train.save_every": "epoch", "train.keep": 3, "data.valid_fraction": 0})
    assert "No effect" not in printed and "train.precision=fp32" in printed and settings["data.max_seconds"] == 160
    assert_has(
        translated("csm --train_file a --out b --model_name_or_path ''")[0], {"preset": "1b", "model.base": None}
    )
    tiny, _ = translated("csm --train_file a --out b preset=tiny")
    assert_has(tiny, {"model.base": None, "train.lr": 2e-3, "train.rows_per_step": None, "train.seed": 42})


def test_training_arguments_take_effect_or_are_named(translated):
    settings, printed = translated(
        "csm --train_file=a --output_dir b --bf16 train.seed=7 --seed 1 --gradient-checkpointing True --max_steps 200 "
        "--num_train_epochs 2 --warmup_ratio 0.1 --lr_scheduler_type cosine_with_min_lr --learning_rate 1e-4 "
        """--lr_scheduler_kwargs '{"min_lr": 5e-5}' --adam_beta2 0.9 --max_grad_norm 0 --eval_steps 0.25 """
        "--load_best_model_at_end --metric_for_best_model eval_loss --report_to wandb tensorboard --run_name first "
        "--push_to_hub --hub_model_id me/voice --hub_token secret --local_rank -1 --logging_steps 5 --fsdp full_shard "
        "--audio_cache_dir cache --dataloader_num_workers 2 --per_device_eval_batch_size 4"
    )
    expected = {"precision": "bf16", "seed": 7, "activation_checkpointing": True, "steps": 200, "epochs": None}
    expected |= {"warmup_steps": None, "warmup_fraction": 0.1, "schedule": "cosine", "final_lr_fraction": 0.5}
    expected |= {"betas": [0.9, 0.9], "max_grad_norm": None, "eval_every": 50, "select": "loss", "parallel": "fsdp"}
    expected |= {"wandb.name": "first", "push.repo": "me/voice"}
    assert_has(settings, {f"train.{key}": value for key, value in expected.items()})
    idle = "seed num_train_epochs hub_token local_rank logging_steps dataloader_num_workers"
    assert idle_keys(printed) == {f"--{key}" for key in [*idle.split(), "per_device_eval_batch_size"]}
    assert "secret" not in printed


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--train_file a", "Name the run's folder with --out"),
        ("--data a --out b --seed 3", "There is no option --seed. Settings are written key=value"),
        ("--train_file a --out b --dry_run", "Did you mean --dry-run?"),
        ("--train_file a --out b --learning_rte 1", "Did you mean --learning_rate?"),
        ("--train_file a --out b trian.steps=1", "Unknown setting trian.steps"),
        ("--train_file a --out b train.steps=many", "Setting train.steps='many'"),
        ("--train_file --out b", "--train_file needs a value"),
        ("--train_file a --out b --save_steps inf", "--save_steps is inf"),
        ("--train_file a --out b --amortization_ratio 0", "--amortization_ratio is 0: Input should be greater than 0"),
        ("--train_file a --out b --optim adafactor", "AdamW alone"),
        ("--train_file a --out b --label_smoothing_factor 0.1", "the run would differ"),
        ("--train_file a --out b --lr_scheduler_type polynomial", "Choose from: linear"),
        ("--train_file a --out b --resume_from_checkpoint", "b holds no checkpoint"),
    ],
)
def test_what_cannot_be_honoured_is_refused(refused, words, message):
    assert message in refused(f"csm {words}")


def test_the_old_command_trains_on_transformers_schedule_and_resumes(train, tones, mimi_folder):
    from transformers import get_linear_schedule_with_warmup

    base = models.write_csm_hf_layout(models.random_transformers_csm(), Path("base"))
    write_conversations("train.jsonl", tones, 7)
    write_conversations("eval.jsonl", tones, 2)
    line = (
        "--train_file train.jsonl --eval_file eval.jsonl --model_name_or_path base --learning_rate 1e-2 "
        "--num_train_epochs 2 --per_device_train_batch_size 1 --gradient_accumulation_steps 3 --eval_strategy epoch "
        f"--amortization_ratio 2 --use_cpu codec_path={mimi_folder} samples=0 --output_dir"
    )
    train(f"{line} run")
    run, optimizer = Path("run"), torch.optim.SGD([torch.zeros(1)], 1e-2)
    rates = [1e-2 * get_linear_schedule_with_warmup(optimizer, 0, 6).lr_lambdas[0](step) for step in range(6)]
    assert [lr for _, lr in curve(run, "lr")] == pytest.approx(rates)
    assert [epoch * 7 for _, epoch in curve(run, "epoch")] == pytest.approx([3, 6, 7, 10, 13, 14])
    losses = dict(curve(run, "valid/loss"))
    assert saved_steps(run) == list(losses) == [3, 6] and losses[6] < losses[3]

    train(f"{line} again --resume_from_checkpoint run/checkpoint-3")
    assert curve(Path("again")) == curve(run)[3:]

    old = models.write_folder(
        Path("checkpoint-4"), json.loads((base / "config.json").read_text()), load_file(run / "model/model.safetensors")
    )
    (old / "trainer_state.json").write_text('{"global_step": 4}')
    assert "--model_name_or_path" in idle_keys(train(f"{line} taken --resume_from_checkpoint checkpoint-4").err)
    assert curve(Path("taken"), "lr") == curve(run, "lr")[4:]
    assert dict(curve(Path("taken"), "valid/loss"))[6] < losses[6]
    assert "is finished" in train(f"{line} taken --resume_from_checkpoint True").err

    vocable.train("run/config.yaml", out="repeated")
    assert_same_run(Path("repeated"), run)


def test_an_address_is_found_in_the_audio_cache(train, tones):
    text = write_conversations("a.jsonl", tones, 2).read_text()
    Path("cache").mkdir()
    for row in read_jsonl(tones):
        name = Path(shutil.copy(row["audio"], "cache")).name
        text = text.replace(row["audio"], f"https://example.invalid/{name}")
    assert text.count("https://") == 4
    Path("a.jsonl").write_text(text)
    train("csm --train_file a.jsonl --audio_cache_dir cache --out run preset=tiny codebooks=2 samples=0 --max_steps 1")
    assert len(curve(Path("run"))) == 1


def test_a_message_of_audio_alone_is_context(train, cli, tones):
    rows = list(map(json.loads, write_conversations("a.jsonl", tones, 2).read_text().splitlines()))
    del rows[0]["messages"][0]["content"][0]
    write_jsonl(Path("a.jsonl"), rows)
    line = "csm --train_file a.jsonl --eval_file a.jsonl --out run preset=tiny codebooks=2 --max_steps 1"
    said = train(f"{line} samples=2 generate.max_seconds=0.1").err
    assert said.count("a.jsonl:1: message 1 has no text") and "a.jsonl:2: message" not in said
    assert [turn.target for record in SpeechCorpus(Path("run/store/train")) for turn in record.turns] == [0, 1, 1, 1]
    del rows[0]["messages"][1]["content"][0]
    outcome = cli("check", "csm", write_jsonl(Path("a.jsonl"), rows), "--json")
    assert outcome.code == 2 and "message 1: the text is empty" in outcome.json["problems"][0]["message"]
