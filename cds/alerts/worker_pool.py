"""Threads for one kind of the watcher's work, such as rescoring or sending to the webhook.

Each kind has a pool of its own, so that one which hangs holds up no other.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T")


class WorkerPool(Generic[T]):
    def __init__(
        self,
        threads: int,
        due: Callable[[], Iterable[T]],
        work: Callable[[T], bool],
        wake: threading.Event,
    ) -> None:
        """`due` lists the pieces of work to do, and `work` does one and says if it did anything.

        `wake` is set afterwards, since one piece of work may have made another due.
        """
        self._most_threads, self._due, self._work, self._wake = threads, due, work, wake
        self._waiting: deque[T] = deque()
        self._under_way: set[T] = set()
        self._threads: set[threading.Thread] = set()
        self._changing = threading.Lock()
        self._failure: Exception | None = None

    def start_due(self) -> bool:
        """Starts what is due, and returns whether the pool is busy. Raises what `work` raised."""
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
        """Starts no more work, and returns the threads that are still at work."""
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
