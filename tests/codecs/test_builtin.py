import numpy as np
import pytest
import torch
from scipy.fft import dct
from transformers.audio_utils import mel_filter_bank, spectrogram, window_function

from tests.support.speech import SPEAKERS, WORDS, tone
from vocable.speech.codecs.base import CODEC_FOLDER, open_codec
from vocable.speech.codecs.builtin import BuiltinCodec

CLIPS = [tone(word, speaker, take, 16000) for word in WORDS for speaker in SPEAKERS for take in range(6)]


@pytest.fixture(scope="module")
def codec():
    return BuiltinCodec.fit(CLIPS, 16000, 50, 3)


def mel(waveform):
    bank = mel_filter_bank(257, 32, 0, 4000, 16000)
    return spectrogram(waveform, window_function(512), 512, 160, mel_filters=bank)


def test_the_round_trip_keeps_length_and_spectrum(codec):
    clip = tone("down", "bob", 9, 16000)
    [codes] = codec.encode([clip])
    decoded = codec.decode(codes)
    assert codes.shape == (-(-len(clip) // 320), 3) and len(decoded) == len(codes) * 320
    assert np.linalg.norm(mel(decoded[: len(clip)]) - mel(clip)) < 0.25 * np.linalg.norm(mel(clip))
    assert len(codec.decode(codes[:, :1])) == len(decoded)


def test_codes_do_not_depend_on_the_batch_the_threads_or_saving(codec, tmp_path):
    threads = torch.get_num_threads()
    torch.set_num_threads(threads + 1)
    try:
        BuiltinCodec.fit(CLIPS, 16000, 50, 3).save(tmp_path / CODEC_FOLDER)
        again = open_codec(tmp_path, torch.device("cpu"))
        together = again.encode(CLIPS[::7])
    finally:
        torch.set_num_threads(threads)
    assert again.identity == codec.identity
    assert all(np.array_equal(codes, codec.encode([clip])[0]) for codes, clip in zip(together, CLIPS[::7], strict=True))


def test_a_corpus_of_one_blip_still_fits():
    blip = np.ones(3, np.float32)
    codec = BuiltinCodec.fit([blip], 8000, 25, 2)
    assert np.isfinite(codec.decode(codec.encode([blip])[0])).all()


def test_with_a_lifter_codes_are_compared_by_their_weighted_cepstra(tmp_path):
    codec = BuiltinCodec.fit(CLIPS, 16000, 25, 2, lifter=True)
    clip = tone("down", "bob", 9, 16000)
    [codes] = codec.encode([clip])
    assert np.linalg.norm(mel(codec.decode(codes)[: len(clip)]) - mel(clip)) < 0.4 * np.linalg.norm(mel(clip))
    sounds, weighted = codec.latents(np.arange(256)[:, None]), codec.code_vectors()[0].numpy()
    cepstra = dct((sounds - sounds[0]).reshape(256, 4, 80), norm="ortho") * [0.35, 0.6, 0.8, *[1] * 17, *[0.5] * 60]
    np.testing.assert_allclose(weighted - weighted[0], cepstra.reshape(256, -1), atol=2e-3)
    codec.save(tmp_path / CODEC_FOLDER)
    assert np.array_equal(open_codec(tmp_path, torch.device("cpu")).encode([clip])[0], codes)


def test_the_postfilter_brings_the_sound_nearer_whatever_the_chunks(tmp_path):
    plain = BuiltinCodec.fit(CLIPS, 16000, 25, 1, 8)
    BuiltinCodec.fit(CLIPS, 16000, 25, 1, 8, postfilter=True).save(tmp_path / CODEC_FOLDER)
    filtered = open_codec(tmp_path, torch.device("cpu"))
    clip = tone("down", "bob", 9, 16000)
    [codes] = filtered.encode([clip])
    assert codes.max() < 8 and np.array_equal(codes, plain.encode([clip])[0])
    before, after = (np.log(mel(codec.decode(codes)[: len(clip)]) / mel(clip)).std() for codec in (plain, filtered))
    assert after < before
    streamed = np.concatenate(list(filtered.decode_stream([codes[:1], codes[1:1], codes[1:3], codes[3:]])))
    assert np.array_equal(streamed, filtered.decode(codes)) and len(streamed) == len(codes) * 640
    assert [len(filtered.decode(codes[:count])) for count in (0, 1)] == [0, 640]
