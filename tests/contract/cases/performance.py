from importlib.resources import files

import vocable
from tests.contract.case import Case
from tests.support.piano import SMALL

PIECES = files("vocable") / "demo_data" / "piano"


def plays_with_the_habits_that_it_heard(run):
    scores = vocable.evaluate(run, vocable.config.read_yaml(run / "config.yaml")["data"]["train"])
    assert min(scores["velocity_r"], scores["articulation_r"]) > 0.85
    assert scores["ioi_r"] > 0.4


CASE = Case(
    recipe="performance",
    data="piano_pairs",
    settings=SMALL,
    request={"score": str(PIECES / "piece-00.mid")},
    suffix=".mid",
    memorize={"train.steps": 150, "train.lr": 0.01, "data.valid_fraction": 0, "train.eval_every": 150},
    check_memorized=plays_with_the_habits_that_it_heard,
)
