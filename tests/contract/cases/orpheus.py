from tests.contract.case import Case
from tests.contract.cases.csm import says_each_word_in_each_voice

CASE = Case(
    recipe="orpheus",
    data="tones_store",
    settings={"train.tokens_per_step": 200, "samples": 0, "model.backbone.layers": 2},
    request={"text": "up", "speaker": "ann"},
    suffix=".wav",
    evaluate={"asr": None, "prompts": 2, "generate.max_seconds": 0.3},
    memorize={"train.steps": 200, "data.valid_fraction": 0, "train.eval_every": 200},
    check_memorized=says_each_word_in_each_voice,
)
