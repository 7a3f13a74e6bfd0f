"""Times a server's tokens while cables move. Nothing here asserts a speed."""

import contextlib
import fcntl
import math
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from serving.server import PATIENCE_S, Server

FAULT_AT = 40
SETTLE_S = 0.1  # for the first rounds on a new route; a later pause is the machine's own


@contextlib.contextmanager
def lock(server: Server, name: str, mode: int) -> Iterator[None]:
    """Among the servers that run side by side."""
    with (server.options.work / name).open("w") as file:
        fcntl.flock(file, mode)
        yield


def arrivals(server: Server, expected: list[int], at_fault: Callable[[], None] = lambda: None) -> list[float]:
    """When each token of one stream came. They must be the expected ones."""
    times: list[float] = []

    def note(count: int) -> None:
        before = len(times)
        times.extend([time.monotonic()] * (count - before))
        if before < FAULT_AT <= count:
            at_fault()

    seen, error = server.stream(len(expected), note)
    assert not error, f"{len(seen)} tokens, and then {error}"
    assert seen == expected, f"the tokens differ: {seen}, and not {expected}"
    return times


def token_ms(times: list[float]) -> float:
    return 1e3 * statistics.median(later - earlier for earlier, later in pairwise(times))


def pause_ms(times: list[float], start: float = 0, end: float = math.inf) -> float:
    """The longest wait between two tokens that overlaps that span."""
    waits = (later - earlier for earlier, later in pairwise(times) if later > start and earlier < end)
    return 1e3 * max(waits, default=0)


def through(
    server: Server, expected: list[int], move: Callable[[], None], words: str, count: int
) -> tuple[float, float]:
    """Moves cables in mid-stream, and streams on until arx has logged `words` that many more times.

    Returns the longest pause meanwhile, in milliseconds, and the seconds from the move to the last such line.
    Another thread moves the cables, since a client that waits for that would count its own pause.
    """
    wanted = len(server.said(words)) + count

    def act() -> tuple[float, float, float]:
        began = time.monotonic()
        move()
        moved = time.monotonic()
        while len(server.said(words)) < wanted:
            assert time.monotonic() < began + PATIENCE_S, f"arx did not say '{words}' {count} times"
            time.sleep(0.05)
        return began, moved, time.monotonic()

    with ThreadPoolExecutor(1) as pool:
        acts = []
        streams = [arrivals(server, expected, lambda: acts.append(pool.submit(act)))]
        while not acts[0].done():
            streams.append(arrivals(server, expected))
    began, moved, said = acts[0].result()
    assert moved < streams[0][-1], "the stream had ended before the cables moved"
    return max(pause_ms(times, began, said + SETTLE_S) for times in streams), said - began
