"""Whose turn it is, counted in steps of the model."""

from collections import Counter

import pytest

from tests.support.hummer import Hummer
from vocable.speaking.scheduler import Scheduler
from vocable.speaking.streaming import read_as_stream
from vocable.speaking.voice import Voice

LONG = "The old hen ran over the road. " * 40


def run(texts_at, steps, **settings):
    """Serve `texts_at(step, requests in hand)`. Return the steps that each took, and its chunks."""
    voice = Voice(Hummer())
    scheduler = Scheduler(voice.backend, 16)
    works, took, chunks = {}, {}, Counter()
    for step in range(steps):
        for number, text in enumerate(texts_at(step, len(works))):
            reading = voice.served_reading(voice.prompter.served_request(text, None, None, 0), settings)
            works[step, number] = read_as_stream(reading, scheduler)
        for key, work in list(works.items()):
            for sound in work:
                if sound is None:
                    break
                chunks[key] += 1
            else:
                took[key] = step - key[0]
                del works[key]
        scheduler.step()
    return took, chunks


@pytest.mark.parametrize("whole_parts", [False, True])
def test_a_short_request_is_served_before_sixteen_long_ones(whole_parts):
    took, _ = run(lambda step, _: {0: [LONG] * 16, 3: ["Yes."]}.get(step, []), 12, whole_parts=whole_parts)
    assert took.keys() == {(3, 0)} and took[3, 0] <= (1 if whole_parts else 6)


def test_short_requests_without_end_do_not_starve_a_long_one():
    _, chunks = run(lambda step, in_hand: ["Yes."] * (24 - in_hand) if step else [LONG], 1000)
    assert chunks[0, 0] >= 1000 // (2 * 24)  # Half of an equal share.
