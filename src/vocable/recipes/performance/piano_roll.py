"""A picture of a rendering: its notes and pedal, and its tempo and velocity beside a pianist's."""

import io

import numpy as np

from vocable.data.midi import EXTRA, Playing, Score
from vocable.errors import require
from vocable.metrics.music import Version, mean_onsets, quarter_seconds


def piano_roll(score: Score, playing: Playing, human: Version) -> bytes:
    """A PNG. `playing` has the score's notes, one for one; the pianist's curves are drawn at its times."""
    figure = require("matplotlib.figure", EXTRA, "Drawing a piano roll").Figure((10, 5.5), 100)
    figure.subplots_adjust(0.07, 0.09, 0.99, 0.93, hspace=0.08)
    roll, tempo, velocity = figure.subplots(3, sharex=True, height_ratios=(3, 1, 1))
    ends = playing.onset + playing.duration
    roll.hlines(playing.pitch, playing.onset, ends, array=playing.velocity, cmap="plasma", clim=(20, 120), linewidth=3)
    held = playing.pedal[: len(playing.pedal) // 2 * 2].reshape(-1, 2)
    roll.hlines(np.full(len(held), playing.pitch.min() - 3), *held.T, color="0.6", linewidth=5, label="pedal")
    for name, version, color in (("pianist", human, "0.6"), ("model", Version.in_order(playing), "tab:blue")):
        notes = np.flatnonzero(version.alignment >= 0)
        position, played = score.position[notes], version.playing.only(version.alignment[notes])
        if len(np.unique(position)) > 1:
            places, times = mean_onsets(position, played.onset)
            drawn_at = mean_onsets(position, playing.onset[notes])[1]
            tempo.plot(drawn_at, 60 / quarter_seconds(places, places, times), color=color)
            velocity.plot(drawn_at, mean_onsets(position, played.velocity)[1], color=color, linewidth=1, label=name)
    roll.set(ylabel="pitch")
    tempo.set(ylabel="quarters/min")
    velocity.set(ylabel="velocity", xlabel="seconds")
    figure.legend(loc="upper right", ncols=3, fontsize="small")
    image = io.BytesIO()
    figure.savefig(image, format="png")
    return image.getvalue()
