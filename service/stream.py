"""A request for samples, as events: its steps, and then its reply or its error."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from jumpflow.schemas import ErrorReply, SampleReply, Step
from jumpflow.service.failures import explain_failure
from jumpflow.service.sampling import Watch
from jumpflow.service.ticket import Ticket

MOST_TOKENS = 2**20  # in a backlog,
FEWEST_STEPS, MOST_STEPS = 4, 256  # within these bounds on its steps

Event = tuple[str, Step | SampleReply | ErrorReply]


class Stream:
    """The work never waits for the reader. One who falls behind misses the oldest steps."""

    def __init__(
        self, ticket: Ticket, samples: int, work: Callable[[Watch], Coroutine[Any, Any, SampleReply]]
    ) -> None:
        steps = MOST_TOKENS // (samples * ticket.served.model.max_length)
        self.backlog: deque[Callable[[], Step]] = deque(maxlen=min(max(steps, FEWEST_STEPS), MOST_STEPS))
        self.ticket, self.loop, self.news = ticket, asyncio.get_running_loop(), asyncio.Event()
        ticket.admitted = self.news
        self.work = asyncio.create_task(work(self._watch))
        self.work.add_done_callback(self._ended)
        ticket.metrics.streams.inc()

    async def admission(self) -> None:
        """Wait for it, and raise what comes in its stead."""
        try:
            await self.news.wait()
            if not self.ticket.claim:
                await self.work
        except BaseException:
            self.close()
            raise

    async def events(self) -> AsyncIterator[Event]:
        try:
            while self.backlog or not self.work.done():
                self.news.clear()
                if self.backlog:
                    yield "step", self.backlog.popleft()()
                    await asyncio.sleep(0)  # a quick reader never blocks, and must not keep the loop
                else:
                    await self.news.wait()
            yield "done", self.work.result()
        except Exception as error:
            yield "error", explain_failure(error, self.ticket.trace)

    def close(self) -> None:
        """Call it once, however the reading ended."""
        self.work.cancel()
        self.ticket.metrics.streams.dec()

    def _watch(self, step: Callable[[], Step]) -> None:
        """On the engine's thread."""
        self.backlog.append(step)
        if not self.news.is_set():
            self.loop.call_soon_threadsafe(self.news.set)

    def _ended(self, work: asyncio.Task[SampleReply]) -> None:
        self.news.set()
        if not work.cancelled():
            work.exception()  # else asyncio logs an error whose reader has left
