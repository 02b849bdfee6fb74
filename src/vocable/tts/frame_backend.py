"""What the families that decode a frame of codes at a time share: fitting the context, batches and streams."""

import math
from abc import abstractmethod
from collections.abc import Generator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from vocable.console import note
from vocable.errors import UserError
from vocable.nn.decoding.running_batch import FrameGenerator, Row, RunningBatch, shared_settings
from vocable.nn.precision import decoding_dtype
from vocable.speaking.backend import Prompt, Take
from vocable.speaking.scheduler import Scheduler, Task, failing
from vocable.speech.codecs.base import Codec, CodecStream
from vocable.tts.codec_backend import CodecBackend

_LONGEST_CHUNK_SECONDS = 0.4


class FrameLimit(NamedTuple):
    frames: int
    stop_reason: str
    """If the speech reaches it."""


class FrameBackend(CodecBackend):
    @abstractmethod
    def model_input(self, prompt: Prompt, config: Any) -> tuple[Any, FrameLimit]: ...

    @abstractmethod
    def build_generator(self, dtype: torch.dtype) -> FrameGenerator: ...

    @cached_property
    def _generators(self) -> dict[torch.dtype, FrameGenerator]:
        return {}

    def generator(self, precision: str = "auto") -> FrameGenerator:
        """It is built at its first use, and kept."""
        if (dtype := decoding_dtype(precision, self.device)) not in self._generators:
            self._generators[dtype] = self.build_generator(dtype)
        return self._generators[dtype]

    def codec_for(self, prompt: Prompt) -> Codec:
        """What decodes the speech of `prompt`."""
        return self.codec

    def fit_context(
        self, prompt: Prompt, config: Any, turns: Sequence[int], line: int, positions: int, per_frame: int = 1
    ) -> tuple[int, FrameLimit]:
        """How many of the oldest `turns` to drop before the `line`, and the limit then. All are given as lengths."""
        room = positions - line - 1
        if room < per_frame:
            raise UserError(
                f"The text takes {line} of the model's {positions} positions, which leaves none for speech. "
                "Say it in shorter parts."
            )
        frames, dropped = math.ceil(config.seconds_for(prompt.text) * self.codec.frame_rate), 0
        # Speech usually takes under half of its limit, so that much room is enough to keep the context.
        while turns[dropped:] and sum(turns[dropped:]) + max(frames // 2, 1) * per_frame > room:
            dropped += 1
        if dropped and dropped == len(turns) and prompt.context and prompt.context[-1].cloned:
            raise UserError(
                f"The voice to clone takes {turns[-1]} of the model's {positions} positions, which leaves too few for "
                "the speech. Use a shorter recording, or a shorter part_length."
            )
        if dropped:
            note(f"The {dropped} oldest turn(s) do not fit the model's {positions} positions, and are left out.")
        fitting = (room - sum(turns[dropped:])) // per_frame
        return dropped, FrameLimit(min(frames, fitting), "max_seconds" if frames <= fitting else "context_full")

    def scheduler(self, size: int) -> Scheduler:
        return _FrameScheduler(self, size)

    def synthesize(self, prompts: Sequence[Prompt], config: Any) -> list[Take]:
        scheduler = _FrameScheduler(self, len(prompts))
        tasks = [Task(prompt, config, held=True) for prompt in prompts]
        with ExitStack() as stack:
            for task in tasks:
                scheduler.add(task)
                stack.callback(scheduler.remove, task)
            while not all(task.done for task in tasks):
                scheduler.step()
                if error := next((task.error for task in tasks if task.error), None):
                    raise error
        return [task.take for task in tasks if task.take]

    def stream(self, prompt: Prompt, config: Any) -> Generator[np.ndarray, None, Take]:
        scheduler = _FrameScheduler(self, 1)
        return scheduler.drive(scheduler.speak(prompt, config, held=False))


@dataclass
class _Progress:
    """The progress of a task: its row in the batch, and the audio of the first `decoded` frames."""

    row: Row
    limit: FrameLimit
    settings: str
    codec: Codec
    stream: CodecStream | None
    """None if it is decoded whole."""
    decoded: int = 0
    sounds: list[np.ndarray] = field(default_factory=lambda: [np.zeros(0, np.float32)])


class _FrameScheduler(Scheduler):
    """A step is one frame of all the tasks at work. A task with other settings than theirs waits until they end."""

    def __init__(self, backend: FrameBackend, size: int) -> None:
        super().__init__(backend, size)
        self._model, self._borrowed = backend, ExitStack()
        self._progress: dict[Task, _Progress] = {}
        self._running: list[Task] = []
        self._batch: RunningBatch | None = None

    def add(self, task: Task) -> None:
        model_input, limit = self._model.model_input(task.prompt, task.config)
        codec = self._model.codec_for(task.prompt)
        row = Row(model_input, limit.frames, task.prompt.seed, task.config.temperature, codec.codebooks)
        stream = codec.open_stream() if codec.batches_streams or not task.held else None
        self._progress[task] = _Progress(row, limit, shared_settings(task.config), codec, stream)
        self.waiting.append(task)

    def remove(self, task: Task) -> None:
        super().remove(task)
        self._progress.pop(task).row.done = True
        self._keep([other for other in self._running if other is not task])

    def _keep(self, tasks: list[Task]) -> None:
        """The others leave the batch."""
        for task in self._running:
            if task not in tasks and task in self._progress:
                self._progress[task].row.done = True
        self._running = tasks
        if not tasks:
            self._batch = None
            self._borrowed.close()

    def _admit(self) -> None:
        if not self.waiting or (self._batch and not self._batch.is_open):
            return
        settings = self._progress[self._running[0] if self._running else self.admission.peek(self.waiting)].settings
        room = self.size - len(self._running)
        tasks: list[Task] = []
        while self.waiting and len(tasks) < room:
            if self._progress[self.admission.peek(self.waiting)].settings != settings:
                break
            tasks.append(self.admission.pop(self.waiting))
        if not tasks:
            return
        with failing(tasks):
            generator = self._model.generator(tasks[0].config.precision)
            self._batch = self._batch or self._borrowed.enter_context(generator.batch(tasks[0].config))
            self._batch.join([self._progress[task].row for task in tasks])
            self._running += tasks

    def _is_due(self, task: Task) -> bool:
        """Each call of a codec has a fixed cost, so frames wait for others: a quarter of what came before."""
        progress = self._progress[task]
        patience = min(progress.decoded // 4, _LONGEST_CHUNK_SECONDS * progress.codec.frame_rate)
        return progress.row.done or (not task.held and progress.row.frames - progress.decoded > patience)

    def _decode(self) -> None:
        """The frames of held tasks go along with those that are due, in a codec that gains by that."""
        due = [self._is_due(task) for task in self._running]
        if not any(due):
            return
        tasks, pushes = [], []
        for task, is_due in zip(self._running, due, strict=True):
            progress = self._progress[task]
            if progress.stream is not None and (is_due or task.held):
                tasks.append(task)
                pushes.append((progress.stream, progress.row.codes[progress.decoded :], progress.row.done))
                progress.decoded = progress.row.frames
        for task, sounds in zip(tasks, self._model.codec.push_together(pushes), strict=True):
            self._progress[task].sounds += sounds
            if not task.held:
                task.sounds.extend(sound.copy() for sound in sounds)  # The caller may change them.
        for task in self._running:
            progress = self._progress[task]
            if progress.row.done:
                audio = (
                    progress.codec.decode(progress.row.codes)
                    if progress.stream is None
                    else np.concatenate(progress.sounds)
                )
                task.take = Take(
                    audio, progress.row.stop_reason or progress.limit.stop_reason, progress.row.codes.copy()
                )

    def step(self) -> None:
        self._admit()
        if self._batch is not None:
            with failing(self._running):
                self._batch.step()
                self._decode()
        self._keep([task for task in self._running if not task.done])
