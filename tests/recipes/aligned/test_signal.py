"""The parts of the vocoder that have no weights."""

import json
import os
from pathlib import Path

import numpy as np
import parselmouth
import pytest
import soundfile
import soxr
import torch
from scipy import signal

from vocable.recipes.aligned.pitch import measure_bandwidth, track_pitch
from vocable.recipes.aligned.vocoder.critics import Critics, Spectrogram
from vocable.recipes.aligned.vocoder.sequences import group_symbols, id_kinds, regulate_length
from vocable.recipes.aligned.vocoder.source_filter import CONTROLS, SAMPLE_RATE, Noise, SourceFilter
from vocable.text.symbols import Alphabet, Symbol, split_sounds

SPEECH = Path(os.environ.get("VOCABLE_TEST_DATA", "absent")) / "speech"


def synthesize(hertz=200.0, pulses=0.0, noise=-20.0, bandwidth=12000.0, hops=200):
    controls = torch.zeros(hops, sum(CONTROLS))
    gain, _, noise_gain, _, _ = controls.split(CONTROLS, 1)
    gain += pulses
    noise_gain += noise
    return SourceFilter()(controls, torch.full((hops,), hertz).log(), torch.tensor(bandwidth), torch.tensor(5)).numpy()


@pytest.mark.parametrize("hertz", [65.0, 123.0, 440.0])
def test_the_pulses_are_equal_harmonics_of_the_pitch_with_nothing_between(hertz):
    spectrum = np.abs(np.fft.rfft(synthesize(hertz)[12000:36000] * signal.get_window("blackmanharris", SAMPLE_RATE)))
    harmonics = np.arange(hertz, 8000, hertz).astype(int)
    assert spectrum[harmonics].min() > 0.85 * spectrum[harmonics].max()
    assert spectrum[harmonics + int(hertz / 2)].max() < 1e-2 * spectrum[harmonics].min()


def test_the_noise_is_white_and_steady_at_the_gain_asked_for():
    noise = synthesize(pulses=-20, noise=np.log(0.1), hops=1000)
    _, power = signal.welch(noise, nperseg=128)
    assert noise.std() == pytest.approx(0.1, rel=0.03)
    assert power[2:-3].max() < 1.25 * power[2:-3].min()
    assert noise.reshape(-1, 120).std(0).max() < 1.2 * noise.reshape(-1, 120).std(0).min()


def test_seeds_give_unrelated_noise():
    first, second = (Noise()(torch.tensor(seed), 300, 8).flatten() for seed in (1, 2))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1


def test_a_band_that_a_recording_lacks_is_found_is_left_empty_and_teaches_nothing():
    white = np.random.default_rng(0).normal(0, 0.05, 32000).astype(np.float32)
    narrow = soxr.resample(white, 16000, SAMPLE_RATE)
    bandwidth = measure_bandwidth(narrow, SAMPLE_RATE)
    assert 7400 < bandwidth < 8000 and measure_bandwidth(white, SAMPLE_RATE) > 11500

    hertz, power = signal.welch(synthesize(noise=0, bandwidth=bandwidth), SAMPLE_RATE, nperseg=512)
    assert power[hertz > 9000].max() < 1e-5 * power[hertz < 7000].mean()

    real = torch.from_numpy(narrow[None, :12000])
    whistle = 0.05 * torch.sin(torch.arange(12000) * (2 * np.pi * 10000 / SAMPLE_RATE))
    losses = [Critics(4)(real + whistle, real, torch.tensor([top]))["spectral_loss"] for top in (bandwidth, 12000.0)]
    assert losses[0] < 1e-3 < 0.1 < losses[1]


def test_the_spectrograms_gradient_is_that_of_torchs_stft():
    spectrogram, weights = Spectrogram(192, 64, 24), torch.rand(2, 13, 97)
    waveforms = torch.randn(2, 1000, requires_grad=True)
    ours = spectrogram(waveforms, torch.full((2,), 1e5)).power
    theirs = (
        torch.stft(waveforms, 192, 64, window=spectrogram.window, center=False, return_complex=True).abs().square().mT
    )
    torch.testing.assert_close(*(torch.autograd.grad((power * weights).sum(), waveforms) for power in (ours, theirs)))


def test_the_critics_learn_only_from_their_own_loss_and_the_vocoder_only_from_the_other():
    critics, made = Critics(4), torch.randn(2, 12000, requires_grad=True)
    terms = critics(made, torch.randn(2, 12000), torch.full((2,), 12000.0))
    for term, expected in (("critic_loss", [False, True]), ("adversarial_loss", [True, False])):
        grads = torch.autograd.grad(
            terms[term], [made, next(critics.parameters())], retain_graph=True, allow_unused=True
        )
        assert [grad is not None for grad in grads] == expected


def test_ids_are_grouped_into_sounds_and_pauses():
    alphabet = Alphabet()
    ids, kinds = torch.tensor(alphabet.encode("^hˈaɪ, ˌɑ̃ːn?$")), torch.from_numpy(id_kinds(alphabet, "phonemes"))
    symbols, starts = group_symbols(ids, kinds)
    spelt = ["".join(alphabet.points[number] for number in symbol if number) for symbol in symbols.tolist()]
    assert spelt == ["^", "h", "aˈ", "ɪ", ",", "ɑˌ̃ː", "n", "?$"] and starts.tolist() == [0, 1, 3, 4, 5, 8, 11, 12]


def test_phones_come_apart_as_the_graph_groups_them():
    phones = [Symbol("<start>"), Symbol("aɪ", 1), Symbol("ɑːɹ", 2), Symbol("a55"), Symbol("?<end>")]
    sounds, origins = split_sounds(phones, "phonemes")
    assert sounds[1:-1] == [("a", 1), ("ɪ", 0), ("ɑː", 2), ("ɹ", 0), ("a55", 0)] and origins == [0, 1, 1, 2, 2, 3, 4]


def test_the_length_regulator_repeats_each_state():
    durations = torch.from_numpy(np.random.default_rng(0).integers(0, 4, (40, 3)))
    timeline = regulate_length(durations, int(durations.sum()))
    assert timeline.states.tolist() == np.repeat(np.arange(120), durations.flatten()).tolist()


@pytest.mark.skipif(not SPEECH.is_dir(), reason="needs VOCABLE_TEST_DATA")
@pytest.mark.parametrize("speaker", ["kathleen", "nathalie", "arctic-bdl"])
def test_the_pitch_tracker_agrees_with_praat(speaker):
    ours, voiced, praat = [], [], []
    for line in (SPEECH / speaker / "valid.jsonl").read_text().splitlines()[30:45]:
        waveform = soxr.resample(*soundfile.read(SPEECH / speaker / json.loads(line)["audio"], dtype="float32"), 16000)
        pitch, voicing = track_pitch(waveform[: len(waveform) // 160 * 160])
        reference = parselmouth.Sound(waveform.astype(float), 16000).to_pitch(0.01, 60, 600)
        praat += [reference.get_value_at_time((hop + 0.5) / 100) for hop in range(len(pitch))]
        ours += list(pitch)
        voiced += list(voicing)
    errors = np.abs(np.array(ours) - np.log(praat))
    assert np.mean(np.isfinite(praat) != voiced) < 0.04
    assert np.mean(errors[np.isfinite(praat) & voiced] > np.log(1.2)) < 0.01
