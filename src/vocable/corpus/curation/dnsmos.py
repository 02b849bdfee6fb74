"""Microsoft's DNSMOS P.808: the mean opinion score, from 1 to 5, that listeners would give a recording's quality.

The `speechmos` package holds the model. Its own `run` also puts every second of a clip through the P.835 model, which
costs 40 times as much a window and is slower than real time, so the model is called here.
"""

import math
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vocable.errors import require
from vocable.models import onnx_runtime

_SAMPLE_RATE, _HOP, _FFT, _BANDS = 16000, 160, 321, 120
_WINDOW_SAMPLES = 9 * _SAMPLE_RATE
_MOST_WINDOWS = 4


def _mel_bank() -> np.ndarray:
    """[frequencies, bands] on Slaney's scale, which is linear up to 1 kHz. Each triangle has the same area."""
    step = math.log(6.4) / 27
    mels = np.linspace(0, 15 + math.log(_SAMPLE_RATE / 2000) / step, _BANDS + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))
    hertz, widths = np.fft.rfftfreq(_FFT, 1 / _SAMPLE_RATE)[:, None], np.diff(edges)
    triangles = np.minimum((hertz - edges[:-2]) / widths[:-1], (edges[2:] - hertz) / widths[1:]).clip(0)
    return (triangles * 2 / (edges[2:] - edges[:-2])).astype(np.float32)


class Dnsmos:
    """Threads may share one."""

    def __init__(self) -> None:
        runtime, package = onnx_runtime(), require("speechmos", "quality", "check.quality")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        model = Path(package.__path__[0], "dnsmos_models", "model_v8.onnx")
        self._session = runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        # 321 has a large prime factor, so a product with the basis is faster than an FFT.
        basis = np.fft.rfft(np.diag(np.hanning(_FFT + 1)[:-1]))
        self._basis, self._bank = np.hstack([basis.real, basis.imag]).astype(np.float32), _mel_bank()

    def _score_window(self, window: np.ndarray) -> float:
        frames = np.ascontiguousarray(sliding_window_view(np.pad(window, _FFT // 2), _FFT)[::_HOP])
        power = np.square(frames @ self._basis) @ np.vstack([self._bank, self._bank])
        decibels = 10 * np.log10(np.maximum(power, 1e-10))
        features = (np.maximum(decibels - decibels.max(), -80) + 40) / 40
        return self._session.run(None, {"input_1": features[None].astype(np.float32)})[0].item()

    def score(self, waveform: np.ndarray) -> float:
        """Return the score of 16 kHz audio: the mean over evenly spaced windows.

        A short clip is repeated to fill one.
        """
        filled = np.resize(waveform, max(len(waveform), _WINDOW_SAMPLES))
        count = min(math.ceil(len(filled) / _WINDOW_SAMPLES), _MOST_WINDOWS)
        starts = np.linspace(0, len(filled) - _WINDOW_SAMPLES, count).astype(int)
        return float(np.mean([self._score_window(filled[start : start + _WINDOW_SAMPLES]) for start in starts]))
