"""Clients that go on asking while a test does its worst to the replicas."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from threading import Event

from tests.support import wait_until

PAUSE = 0.1  # the replicas that are starting need the cores more


@contextmanager
def crowd(*asks):
    """A thread for each `ask(seed)`. Gives the replies so far, and in the end raises any failure."""
    replies, seeds, stop = [], count(), Event()

    def client(ask):
        while not stop.is_set():
            replies.append(ask(next(seeds)))
            time.sleep(PAUSE)

    with ThreadPoolExecutor(len(asks)) as pool:
        clients = [pool.submit(client, ask) for ask in asks]
        try:
            wait_until(lambda: len(replies) >= len(asks) or any(each.done() for each in clients))
            yield replies
        finally:
            stop.set()
            for each in clients:
                each.result()


def asking(client):
    """A plain request and a streamed one, which each give the reply."""
    return (
        lambda seed: client.sample(n=3, seed=seed),
        lambda seed: list(client.stream(n=3, seed=seed))[-1][1],
    )
