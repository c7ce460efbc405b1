"""A lane is one kind of work with threads of its own, so that what hangs holds up no other kind."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T")


class Lane(Generic[T]):
    def __init__(
        self,
        threads: int,
        due: Callable[[], Iterable[T]],
        work: Callable[[T], bool],
        wake: threading.Event,
    ) -> None:
        """`work` says whether it did anything. `wake` is set when it may have led to more."""
        self._most_threads, self._due, self._work, self._wake = threads, due, work, wake
        self._waiting: deque[T] = deque()
        self._under_way: set[T] = set()
        self._threads: set[threading.Thread] = set()
        self._changing = threading.Lock()
        self._failure: Exception | None = None

    def look(self) -> bool:
        """Starts whatever is due, and says if the lane is busy. Raises what its work raised."""
        with self._changing:
            failure, self._failure = self._failure, None
            was_busy = bool(self._threads)
            has_room = not self._waiting and len(self._threads) < self._most_threads
        if failure:
            raise failure
        due = list(self._due()) if has_room else []
        with self._changing:
            self._waiting.extend(item for item in due if item not in self._under_way)
            for _ in range(min(len(self._waiting), self._most_threads - len(self._threads))):
                thread = threading.Thread(target=self._run, daemon=True)
                thread.start()
                self._threads.add(thread)
        return was_busy or bool(due)

    def stop(self) -> list[threading.Thread]:
        """Starts no more, and gives the threads that are still at work."""
        with self._changing:
            self._waiting.clear()
            return list(self._threads)

    def _run(self) -> None:
        has_worked = False
        while (item := self._next()) is not None:
            try:
                has_worked |= self._work(item)
            except Exception as failure:
                with self._changing:
                    self._failure = failure
                    self._waiting.clear()
            with self._changing:
                self._under_way.discard(item)
        if has_worked:
            self._wake.set()

    def _next(self) -> T | None:
        with self._changing:
            if not self._waiting:
                self._threads.discard(threading.current_thread())
                return None
            item = self._waiting.popleft()
            self._under_way.add(item)
            return item
