import vocable
from tests.contract.case import Case
from tests.support.phonemes import RHYME


def says_the_rhyme(run):
    lines = vocable.generate(run, seed=0, utterances=30, top_p=0.9).lines
    known = {line.replace(" ", "") for line in RHYME}
    assert sum(line in known for line in lines) >= 27
    assert len(set(lines) & known) >= 3


CASE = Case(
    recipe="phoneme",
    data="rhyme",
    settings={"train.tokens_per_step": 256, "model.layers": 2, "model.width": 32, "model.dropout": 0},
    request={},
    suffix=".txt",
    evaluate={"perplexity_stride": 16},
    memorize={"train.steps": 250, "train.lr": 0.01, "train.eval_every": 250},
    check_memorized=says_the_rhyme,
)
