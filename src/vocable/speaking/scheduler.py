"""Sharing one model among several requests, on one thread. Each request brings a part of its text at a time."""

from bisect import bisect_left
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar, runtime_checkable

import numpy as np

from vocable.config import Config
from vocable.speaking.backend import Backend, Prompt, Take

Result = TypeVar("Result")

_LENGTH_CLASSES = (200, 1000)
"""These bytes of text part a reply from a paragraph, and that from more. Requests of one class take equal turns."""
_MOST_OVERTAKES = 3
"""After so many turns that went to shorter requests, the one that has waited longest gets its own."""


@dataclass(eq=False)
class Task:
    """One attempt at a prompt. One that is `held` gives no sound before its take."""

    prompt: Prompt
    config: Any
    """It has the type of the backend's `defaults`."""
    held: bool
    request_bytes: int = 0
    """The length of the whole text that the prompt is a part of."""
    sounds: deque[np.ndarray] = field(default_factory=deque)
    """Made, and not yet handed on."""
    take: Take | None = None
    error: Exception | None = None

    @property
    def length_class(self) -> int:
        return bisect_left(_LENGTH_CLASSES, self.request_bytes)

    @property
    def done(self) -> bool:
        return self.take is not None or self.error is not None


@contextmanager
def failing(tasks: Sequence[Task]) -> Iterator[None]:
    """An error in here ends these tasks, and is raised to whoever waits for each."""
    try:
        yield
    except Exception as error:
        for task in tasks:
            task.error = error


class ShortestFirst:
    """Chooses whose turn it is: the shortest requests go first, and the others still get every fourth turn."""

    def __init__(self) -> None:
        self._overtakes = 0

    def peek(self, queue: Iterable[Task]) -> Task:
        return min(queue, key=lambda task: task.length_class if self._overtakes < _MOST_OVERTAKES else 0)

    def pop(self, queue: deque[Task]) -> Task:
        task = self.peek(queue)
        self._overtakes = 0 if task is queue[0] else self._overtakes + 1
        queue.remove(task)
        return task


class Scheduler:
    """`size` tasks are at work, and the others wait. A request that is shorter than all of those starts at once.

    This one suits any family: streams take turns by the chunk, and held tasks with equal settings are one batch.
    """

    def __init__(self, backend: Backend, size: int) -> None:
        self._backend = backend
        self.size = size
        self.waiting: deque[Task] = deque()
        self.admission = ShortestFirst()
        self._turns: deque[Task] = deque()
        self._turn_order = ShortestFirst()
        self._streams: dict[Task, Generator[np.ndarray, None, Take]] = {}

    def add(self, task: Task) -> None:
        if task.held:  # So that a bad prompt does not fail its batch.
            self._backend.check(task.prompt, task.config)
        self.waiting.append(task)

    def remove(self, task: Task) -> None:
        """Forget a task, and stop any work on it."""
        for queue in (self.waiting, self._turns):
            if task in queue:
                queue.remove(task)
        if task in self._streams:
            self._streams.pop(task).close()

    def _admit(self) -> None:
        admitted: list[Task] = []
        while self.waiting and len(self._turns) + len(admitted) < self.size:
            admitted.append(self.admission.pop(self.waiting))
        shortest = min(self.waiting, key=lambda task: task.length_class, default=None)
        if shortest and all(shortest.length_class < task.length_class for task in (*self._turns, *admitted)):
            self.waiting.remove(shortest)
            admitted.append(shortest)
        for task in reversed(admitted):  # Having no sound yet, each goes before the others of its class.
            places = (place for place, other in enumerate(self._turns) if other.length_class == task.length_class)
            self._turns.insert(next(places, len(self._turns)), task)

    def step(self) -> None:
        """Do the next small piece of work."""
        self._admit()
        if not self._turns:
            return
        first = self._turn_order.pop(self._turns)
        tasks = [first]
        if first.held:
            batch_key = (first.config, first.length_class)
            tasks += [task for task in self._turns if task.held and (task.config, task.length_class) == batch_key]
        self._turns = deque(task for task in self._turns if task not in tasks)
        with failing(tasks):
            if first.held:
                takes = self._backend.synthesize([task.prompt for task in tasks], first.config)
                for task, take in zip(tasks, takes, strict=True):
                    task.take = take
            else:
                self._next_chunk(first)

    def _next_chunk(self, task: Task) -> None:
        if task not in self._streams:
            self._streams[task] = self._backend.stream(task.prompt, task.config)
        try:
            task.sounds.append(next(self._streams[task]))
            self._turns.append(task)
        except StopIteration as stop:
            task.take = stop.value

    def speak(
        self, prompt: Prompt, config: Config, held: bool, request_bytes: int = 0
    ) -> Generator[np.ndarray | None, None, Take]:
        """As `Backend.stream`, but it yields None whenever it waits for a `step`."""
        task = Task(prompt, config, held, request_bytes)
        self.add(task)
        try:
            while True:
                while task.sounds:
                    yield task.sounds.popleft()
                if task.error is not None:
                    raise task.error
                if task.take is not None:
                    return task.take
                yield None
        finally:
            self.remove(task)

    def drive(self, work: Generator[np.ndarray | None, None, Result]) -> Generator[np.ndarray, None, Result]:
        """The sounds of `work`, with a step taken whenever it waits."""
        with closing(work):
            while True:
                try:
                    sound = next(work)
                except StopIteration as stop:
                    return stop.value
                if sound is None:
                    self.step()
                else:
                    yield sound


@runtime_checkable
class ContinuousBatching(Protocol):
    """A backend that can do better than `Scheduler` has this method too."""

    def scheduler(self, size: int) -> Scheduler: ...


def scheduler_for(backend: Backend, size: int) -> Scheduler:
    """Return what speaks up to `size` prompts at once, as they come and go."""
    return backend.scheduler(size) if isinstance(backend, ContinuousBatching) else Scheduler(backend, size)
