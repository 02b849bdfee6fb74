from collections import Counter
from importlib.resources import files
from itertools import pairwise

import numpy as np
import pytest

from tests.support.studio import RATE, TEXTS, said, wav
from vocable.corpus.prompts import order_by_coverage
from vocable.corpus.takes import judge_room
from vocable.data.records import Clip
from vocable.studio.recording import judge
from vocable.text import espeak

PROMPTS = files("vocable.studio").joinpath("prompts.txt").read_text(encoding="utf-8").splitlines()
SPOILT = {
    "silent": lambda number: said(pause=2),
    "quiet": lambda number: said(TEXTS[number], noise=0) / 30,
    "clipped": lambda number: said(TEXTS[number]) * 10,
    "noisy": lambda number: said(TEXTS[number], noise=0.02),
}


@pytest.fixture
def verdict(tmp_path):
    def of(sound, text):
        (tmp_path / "take.wav").write_bytes(wav(sound))
        return judge(Clip(tmp_path / "take.wav"), text, "en-us")

    return of


def test_good_takes_have_no_fault(verdict):
    assert [verdict(said(text, noise=0.002), text).faults for text in TEXTS[:10]] == [[]] * 10


@pytest.mark.parametrize("fault", SPOILT)
def test_each_fault_is_named_alone(verdict, fault):
    assert [verdict(SPOILT[fault](number), TEXTS[number]).faults for number in range(4)] == [[fault]] * 4


def test_a_take_of_another_text_is_doubted(verdict):
    verdicts = [verdict(said(other), text).faults for text, other in zip(TEXTS[:20], TEXTS[20:40], strict=True)]
    assert verdicts == [["text"]] * 20


def test_a_take_that_starts_or_stops_in_a_word_is_cut_off(verdict):
    sound = said(TEXTS[0])
    loudest = np.abs(sound).argmax()
    assert all("cut off" in verdict(part, TEXTS[0]).faults for part in (sound[loudest:], sound[:loudest]))


def test_the_clicks_of_the_key_are_no_part_of_the_speech(verdict):
    sound = said(TEXTS[0], pause=1)
    plain, click = verdict(sound, TEXTS[0]), np.random.default_rng(0).normal(0, 0.2, RATE // 40)
    sound[: len(click)] = sound[-len(click) :] = click
    clicked = verdict(sound, TEXTS[0])
    assert clicked.faults == [] and clicked[1:] == pytest.approx(plain[1:], abs=0.03)


@pytest.mark.parametrize(("noise", "room"), [(0, "muted"), (3e-4, "quiet"), (0.01, "noisy")])
def test_a_room_is_judged_by_its_steady_noise(noise, room):
    sound = said(pause=3, noise=noise)
    sound[RATE : RATE + 2000] += 0.3 * np.hanning(2000) * bool(noise)  # A bump.
    assert judge_room(sound[:, None], RATE) == room


def test_the_first_five_minutes_of_prompts_cover_more_than_any_of_twenty_shuffles():
    ordered = order_by_coverage(PROMPTS, "en-us")
    assert sorted(ordered) == sorted(set(PROMPTS)) and len(ordered) >= 400
    lines = espeak.phonemize(PROMPTS, "en-us")
    phones = {prompt: line.replace(";eword", "").split() for prompt, line in zip(PROMPTS, lines, strict=True)}

    def first(prompts, letters):
        return prompts[: np.searchsorted(np.cumsum(list(map(len, prompts))), letters)]

    def diphones(prompts):
        return len({pair for prompt in first(prompts, 4000) for pair in pairwise(phones[prompt])})

    shuffles = [np.random.default_rng(seed).permutation(PROMPTS).tolist() for seed in range(20)]
    assert diphones(ordered) > 1.1 * max(map(diphones, shuffles))
    endings = Counter(prompt[-1] for prompt in first(ordered, 2400))
    assert min(endings["?"], endings["!"]) >= 8
