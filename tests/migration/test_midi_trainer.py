import csv
from pathlib import Path

from tests.support.commands import curve
from tests.support.migration import assert_has, idle_keys, saved_steps

SMALL = "model.width=16 model.encoder_layers=1 samples=0 train.device=cpu train.warmup_steps=1 train.lr=0.01"


def table(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


def test_flags_that_are_left_out_have_the_old_defaults(translated, refused):
    settings, printed = translated("--model medium --train_data a.txt --val_data b.txt --pdir run --workers 4")
    expected = {"rows_per_step": 64, "epochs": 10, "save_every": 1000, "lr": 3e-4, "warmup_steps": 100, "csv": True}
    expected |= {"schedule": "linear", "final_lr_fraction": 0.1, "betas": [0.9, 0.95], "eps": 1e-6, "weight_decay": 0.1}
    assert_has(settings, {f"train.{key}": value for key, value in expected.items()})
    assert_has(settings, {"model.tokens": "aria", "model.width": 768, "data.valid": "b.txt", "out": "run"})
    assert idle_keys(printed) == {"--workers"}
    assert "Choose from: tiny" in refused("performance --model huge --train_data a --pdir run")
    assert "Unknown setting --batch" in refused("performance --train_data a --pdir run --batch 3")
    Path("old/checkpoints/epoch1_step0").mkdir(parents=True)
    assert "another network" in refused("resume --train_data a --pdir run --cdir old/checkpoints/epoch1_step0")


def test_the_old_commands_train_resume_and_fine_tune(train, refused, translated, piano_pairs):
    pairs = [
        "|".join(str(piano_pairs.parent / name) for name in line.split("|")) for line in piano_pairs.read_text().split()
    ]
    Path("train.txt").write_text("\n".join(pairs[:6]))
    Path("val.txt").write_text("\n".join(pairs[-2:]))
    flags = f"--model tiny --train_data train.txt --val_data val.txt --bs 1 --spc 2 {SMALL}"
    train(f"performance train {flags} --pdir run --epochs 2")
    run, first = Path("run"), table("run/loss.csv")
    assert [(row["epoch"], row["step"]) for row in first] == [(str(n // 3), str(n + 1)) for n in range(6)]
    assert saved_steps(run) == [2, 3, 4, 6]

    # From the middle of the second epoch: its end is as it was, and then one epoch more.
    resume = f"resume {flags} --resume_mode pt --pdir"
    train(f"{resume} again --cdir run/checkpoints/epoch1_step1 --repoch 1 --rstep 1 --epochs 0")
    assert curve(Path("again")) == curve(run)[4:]
    printed = train(f"{resume} run --cdir run/checkpoints/step-00000004 --repoch 0 --rstep 1 --epochs 1").err
    assert idle_keys(printed) == {"--repoch", "--resume_mode"}
    assert table("run/loss.csv")[:5] == first[:5] and len(table("run/loss.csv")) == 9
    epochs = table("run/epoch.csv")
    assert [row["epoch"] for row in epochs] == ["0", "1", "2"]
    assert [float(row["avg_val_loss"]) for row in epochs] == [loss for _, loss in curve(run, "valid/loss")]
    assert float(epochs[2]["avg_train_loss"]) < float(epochs[0]["avg_train_loss"]) - 0.1
    assert "step-00000003 (epoch1_step0)" in refused(f"{resume} run --cdir run --repoch 7 --rstep 0")

    settings, _ = translated("resume --train_data train.txt --pdir tuned --cdir run/model --resume_mode ft --epochs 3")
    assert_has(settings, {"train.lr": 1e-4, "train.warmup_steps": 1000, "train.epochs": 3, "resume": None})
    assert Path(settings["model.base"]) == Path("run/model").resolve()
