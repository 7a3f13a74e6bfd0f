"""Times a server's tokens while cables move. Nothing here asserts a speed."""

import contextlib
import fcntl
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from serving.server import PATIENCE_S, Server

FAULT_AT = 40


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


def pause_ms(times: list[float]) -> float:
    """The longest wait for a token. The first two are left out, since they wait for the prompt."""
    return 1e3 * max(later - earlier for earlier, later in pairwise(times[1:]))


def through(
    server: Server, expected: list[int], move: Callable[[], None], words: str, count: int
) -> tuple[float, float]:
    """Moves cables in mid-stream, and streams on until arx has logged `words` that many more times.

    Returns the longest pause in milliseconds, and the seconds from the move to the last of those lines.
    Another thread moves the cables, since a client that waits for that would count its own pause.
    """
    wanted = len(server.said(words)) + count
    moved: list[float] = []

    def act() -> float:
        began = time.monotonic()
        move()
        moved.append(time.monotonic())
        while len(server.said(words)) < wanted:
            assert time.monotonic() < began + PATIENCE_S, f"arx did not say '{words}' {count} times"
            time.sleep(0.05)
        return time.monotonic() - began

    with ThreadPoolExecutor(1) as pool:
        acts = []
        times = arrivals(server, expected, lambda: acts.append(pool.submit(act)))
        pause = pause_ms(times)
        while not acts[0].done():
            pause = max(pause, pause_ms(arrivals(server, expected)))
    seconds = acts[0].result()
    assert moved[0] < times[-1], "the stream had ended before the cables moved"
    return pause, seconds
