"""Joins requests into batches. It has no timer: a batch is what has gathered while the replicas were busy."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import numpy as np

from tensorweld._serve.protocol import Failure

Arrays = list[np.ndarray]


@dataclass(eq=False)
class _Waiting:
    inputs: Arrays
    row_shapes: list[tuple[int, ...]]
    result: asyncio.Future[Arrays]

    @property
    def rows(self) -> int:
        return len(self.inputs[0])


class Batcher:
    def __init__(
        self, run: Callable[[Arrays], Awaitable[Arrays]], *, calls: int, max_rows: int, max_queue: int
    ) -> None:
        """
        Args:
            run: Makes a call. A `Failure` of status 400 blames its inputs.
            calls: How many may be under way at once.
            max_rows: The most that requests are joined into. With 1, each goes alone.
        """
        self._run, self._calls, self._max_rows, self._max_queue = run, calls, max_rows, max_queue
        self._queue: deque[_Waiting] = deque()
        self._tasks: set[asyncio.Task[None]] = set()

    def require_room(self) -> None:
        if len(self._queue) >= self._max_queue:
            raise Failure(f"the queue is full, with {self._max_queue} requests; try again", 503)

    async def infer(self, inputs: Arrays) -> Arrays:
        self.require_room()
        waiting = _Waiting(inputs, [array.shape[1:] for array in inputs], asyncio.get_running_loop().create_future())
        self._queue.append(waiting)
        self._dispatch()
        # The rest of its batch goes on if this caller is cancelled.
        return await asyncio.shield(waiting.result)

    def _dispatch(self) -> None:
        while self._queue and len(self._tasks) < self._calls:
            task = asyncio.create_task(self._answer(self._take_batch()))
            self._tasks.add(task)
            task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        self._dispatch()

    def _take_batch(self) -> list[_Waiting]:
        """The oldest request, and those that fit beside it. Padding would change results, so rows must be alike."""
        batch = [self._queue.popleft()]
        if self._max_rows == 1:
            return batch
        room = self._max_rows - batch[0].rows
        passed_over = []
        while self._queue and room > 0:
            waiting = self._queue.popleft()
            if waiting.row_shapes == batch[0].row_shapes and waiting.rows <= room:
                batch.append(waiting)
                room -= waiting.rows
            else:
                passed_over.append(waiting)
        self._queue.extendleft(reversed(passed_over))
        return batch

    async def _answer(self, batch: list[_Waiting]) -> None:
        try:
            results = await self._call(batch)
        except Exception as error:
            if len(batch) > 1 and isinstance(error, Failure) and error.status == 400:
                # Halving finds the request at fault in a few calls.
                await self._answer(batch[: len(batch) // 2])
                await self._answer(batch[len(batch) // 2 :])
            else:
                for waiting in batch:
                    waiting.result.set_exception(error)
        else:
            for waiting, result in zip(batch, results, strict=True):
                waiting.result.set_result(result)

    async def _call(self, batch: list[_Waiting]) -> list[Arrays]:
        if len(batch) == 1:
            return [await self._run(batch[0].inputs)]
        outputs = await self._run([np.concatenate(parts) for parts in zip(*(w.inputs for w in batch), strict=True)])
        results, start = [], 0
        for waiting in batch:
            results.append([output[start : start + waiting.rows] for output in outputs])
            start += waiting.rows
        return results
