"""Ways to wait that can be cancelled at once, so that nothing hangs on exit."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import Future
from queue import Queue
from typing import TypeVar

Result = TypeVar("Result")


async def descriptor_ready(descriptor: int, *, writing: bool = False) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    (loop.add_writer if writing else loop.add_reader)(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        (loop.remove_writer if writing else loop.remove_reader)(descriptor)


async def in_daemon_thread(work: Callable[[], Result]) -> Result:
    """Like `asyncio.to_thread`, but the program's exit does not wait for it."""
    future: Future[Result] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)


async def in_batches(items: Iterable[Result], piped: bool) -> AsyncIterator[Iterable[Result]]:
    """All at once. From a pipe, whatever has come: a thread reads it, so that silence blocks nothing."""
    if not piped:
        yield items
        return
    queue: Queue[tuple[Result] | Exception | None] = Queue(256)

    def read() -> None:
        try:
            for item in items:
                queue.put((item,))
            queue.put(None)
        except Exception as error:
            queue.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        taken = [queue.get() for _ in range(queue.qsize())] or [await in_daemon_thread(queue.get)]
        yield [each[0] for each in taken if isinstance(each, tuple)]
        if isinstance(last := taken[-1], Exception):
            raise last
        if last is None:
            return


async def stop(task: asyncio.Task[None] | None) -> None:
    """Cancel a task and let it clean up."""
    while task and not task.done():  # Python 3.11's wait_for can swallow a cancellation
        task.cancel()
        await asyncio.wait([task], timeout=0.25)
