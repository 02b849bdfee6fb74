"""Steps counted as other trainers count them, and their loss tables."""

import csv
from statistics import mean

import pytest

import vocable
from tests.support.commands import assert_same_run, curve, logged
from tests.support.toy import write_lengths


def table(path):
    with path.open() as file:
        return list(csv.reader(file))


def test_steps_of_so_many_rows_are_saved_and_evaluated_at_each_epoch_s_end(toy):
    settings = {"rows_per_step": 8, "epochs": 2.5, "eval_every": "epoch", "keep": None, "warmup_fraction": 0.4}
    run = toy("run", csv=True, **settings)
    rows = [8, 16, 24, 30, 38, 46, 54, 60, 68, 76]
    assert [epoch * 30 for _, epoch in curve(run, "epoch")] == pytest.approx(rows)
    assert [lr for _, lr in curve(run, "lr")][:4] == pytest.approx([0.0125, 0.025, 0.0375, 0.05])
    assert sorted(int(path.name[5:]) for path in (run / "checkpoints").iterdir()) == [4, 8, 10]
    losses, valid = dict(curve(run)), dict(curve(run, "valid/loss"))
    assert table(run / "loss.csv") == [["epoch", "step", "loss"]] + [
        [str((step - 1) // 4), str(step), str(loss)] for step, loss in losses.items()
    ]
    header, *epochs = table(run / "epoch.csv")
    assert header == ["epoch", "avg_train_loss", "avg_val_loss"]
    for row, (epoch, first, last) in zip(epochs, [(0, 1, 4), (1, 5, 8), (2, 9, 10)], strict=True):
        assert list(map(float, row)) == pytest.approx(
            [epoch, mean(map(losses.get, range(first, last + 1))), valid[last]]
        )
    before = table(run / "loss.csv")
    toy("run", resume="step-00000004", csv=True, **settings)
    assert table(run / "loss.csv") == before


def test_any_run_gets_its_tables_afterwards(toy, tmp_path):
    other = write_lengths(tmp_path / "other.txt", 5, 2)
    run = toy("run", {"model.stages": 2, "data.mix.other.path": other}, rows_per_step=15, steps=16, eval_every=8)
    assert not (run / "loss.csv").exists()
    vocable.report(run, csv=True)
    mains = [line["source"] == "main" for line in logged(run)]
    expected = [sum(mains[start:step]) // 2 for start in (0, 8) for step in range(start, start + 8)]
    expected[8:] = [epoch + expected[7] + 1 for epoch in expected[8:]]
    assert [int(row[0]) for row in table(run / "loss.csv")[1:]] == expected
    assert [row[0] for row in table(run / "epoch.csv")[1:] if row[2]] == [str(expected[7]), str(expected[15])]


def test_a_run_can_take_up_a_schedule_in_the_middle(toy):
    run = toy("run", skip_steps=5)
    assert curve(run, "lr") == curve(toy("whole"), "lr")[5:] and toy.result["step"] == 12
    assert_same_run(toy("again", skip_steps=5), toy("run", resume="step-00000008", skip_steps=5))
    with pytest.raises(vocable.UserError, match="already taken 12 steps"):
        toy("over", skip_steps=12)


def test_a_warm_up_longer_than_the_run_is_pointed_out(toy, capsys):
    assert max(lr for _, lr in curve(toy("run", warmup_steps=24), "lr")) == pytest.approx(0.025)
    assert "outlasts the run's 12" in capsys.readouterr().err
