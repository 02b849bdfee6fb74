from tests.contract.case import Case
from tests.contract.cases.csm import says_each_word_in_each_voice

CASE = Case(
    recipe="voxinstruct",
    data="tones_store",
    settings={
        "train.tokens_per_step": 200,
        "samples": 0,
        "model.stack": {"layers": 2, "width": 64, "heads": 2, "ffn": 128},
        "text_encoder.width": 32,
        "generate.max_seconds": 1,
    },
    request={"instruction": 'ann says: "up"'},
    suffix=".wav",
    evaluate={"asr": None, "prompts": 2, "generate.max_seconds": 0.3},
    memorize={"train.steps": 400, "train.lr": 6e-3, "data.valid_fraction": 0, "train.eval_every": 400},
    check_memorized=lambda run: says_each_word_in_each_voice(
        run, lambda word, speaker: {"instruction": f'{speaker} says: "{word}"'}
    ),
)
