"""Ways to wait that can be cancelled at once, so that nothing hangs on exit."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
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


async def stop(task: asyncio.Task[None] | None) -> None:
    """Cancel a task and let it clean up."""
    while task and not task.done():  # Python 3.11's wait_for can swallow a cancellation
        task.cancel()
        await asyncio.wait([task], timeout=0.25)
