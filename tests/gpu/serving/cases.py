"""What a serving user must see. check-vllm runs each case as a program, on box 0 of its own boxes."""

import argparse
import fcntl
import math
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import harness
import watching
from serving import models, timing
from serving.server import BOXES, PATIENCE_S, Server

DENSE = "dense", f"-tp {BOXES} --max-num-seqs 2"
TOKENS, TIMED_TOKENS, FAULT_AT = 64, 400, 8
LANES = 2  # of a cable
FAULTS_APART_S = 3  # on servers that share the GPU, whose driver can lose one of two traps that come at once
ERROR_WITHIN_S = int(os.environ.get("ARX_TIMEOUT_S", "20")) + 15


def start_dense(server):
    server.start(*DENSE)
    return whole_stream(server)


def whole_stream(server, tokens=TOKENS):
    expected, error = server.stream(tokens)
    assert (len(expected), error) == (tokens, None), f"{len(expected)} tokens, and then {error}"
    assert expected.count(0) <= tokens // 100, (
        "token 0 is also what NaN gives, so this model would hide a failed sum"
    )
    return expected


def move_cables(state, boxes, lan_of=()):
    """Each box's cable to the next, and with them the LAN cables of the boxes in `lan_of`."""
    plugs = [(box, "1") for box in boxes] + [(box, "lan0") for box in lan_of]
    movers = [subprocess.Popen([harness.RIG / "cable", str(box), port, state]) for box, port in plugs]
    assert not any(mover.wait() for mover in movers), "a cable did not move"


def stream_through(server, expected, fault):
    """The count of tokens, all of them right; the error; and the seconds from the fault to the end."""
    began, turn = [], (server.options.work / "turn").open("w")
    fcntl.flock(turn, fcntl.LOCK_EX)

    def disturb(count):
        if count >= FAULT_AT and not began:
            began.append(time.monotonic())
            threading.Timer(FAULTS_APART_S, turn.close).start()
            fault()

    seen, error = server.stream(len(expected), disturb)
    wrong = [(place, token) for place, token in enumerate(seen) if token != expected[place]]
    assert not wrong, f"wrong tokens, as (place, token): {wrong}"
    return len(seen), error, time.monotonic() - began[0]


def expect_error(server, expected, fault):
    count, error, seconds = stream_through(server, expected, fault)
    assert error, f"the stream ended with no error, after {count} tokens"
    assert seconds <= ERROR_WITHIN_S, f"the error took {seconds:.1f} s"
    return f"{count} tokens, none wrong, and after {seconds:.1f} s: {error[:80]}"


def expect_quiet_end(server):
    server.interrupt()
    warnings = server.said("warning")
    assert not warnings, f"arx warned: {warnings[0]}"


def split(server):
    """Two cables are pulled, and the LAN may not take over."""
    server.start(*DENSE, ARX_LAN_FAILOVER="0")
    return expect_error(server, whole_stream(server), lambda: move_cables("down", (0, 2)))


def kill(server):
    """Every process of one box is killed."""
    return expect_error(server, start_dense(server), lambda: server.kill_box(2))


def pull_each_cable(server, expected):
    pauses = {"down": [], "up": []}
    for box in range(BOXES):
        for state, words in ("down", "lost the lane"), ("up", "lane up"):
            move = partial(move_cables, state, [box])
            pause, _ = timing.through(server, expected, move, words, 2 * LANES)
            pauses[state].append(f"{pause:.0f}")
    return (
        f"one cable pulled: pauses of {', '.join(pauses['down'])} ms; put back: {', '.join(pauses['up'])} ms"
    )


def pull_all_cables(server, expected, cables):
    pull, put_back = (partial(move_cables, state, cables) for state in ("down", "up"))
    out, _ = timing.through(server, expected, pull, "goes on over the LAN", BOXES)
    on_lan = timing.arrivals(server, expected)
    back, seconds = timing.through(server, expected, put_back, "no traffic goes over the LAN", BOXES)
    after = timing.arrivals(server, expected)
    return [
        f"every cable pulled: a pause of {out:.0f} ms, then {timing.token_ms(on_lan):.2f} ms a token",
        f"put back: off the LAN within {seconds:.2f} s, with a pause of {back:.0f} ms, "
        f"then {timing.token_ms(after):.2f} ms a token",
    ]


def outages(server, cables):
    """Yields its lines as it goes. Servers start side by side, are timed one at a time, and then fail."""
    with timing.lock(server, "untimed", fcntl.LOCK_SH):
        with timing.lock(server, "gpu", fcntl.LOCK_SH):
            server.start(*DENSE)
            expected = whole_stream(server, TIMED_TOKENS)
        with timing.lock(server, "gpu", fcntl.LOCK_EX):
            calm = timing.arrivals(server, expected)
            yield f"no fault: {timing.token_ms(calm):.2f} ms a token, and {timing.pause_ms(calm):.0f} at most"
            if len(cables) > 1:
                yield pull_each_cable(server, expected)
            yield from pull_all_cables(server, expected, cables)
    with timing.lock(server, "untimed", fcntl.LOCK_EX):
        yield f"every stream had the same {len(expected)} tokens"
    yield "with the LAN down too: " + expect_error(
        server, expected, lambda: move_cables("down", cables, lan_of=range(BOXES))
    )


def ring(server):
    """Each cable is pulled and put back, then all at once. At last the LAN goes with them."""
    return outages(server, range(BOXES))


def pair(server):
    """The one cable of two boxes is pulled and put back. At last the LAN goes with it."""
    return outages(server, [0])


def invariant(server):
    server.start("dense", "-tp 4 --max-num-seqs 32", VLLM_BATCH_INVARIANT="1")
    runs = {batch: server.complete(range(batch), 37, 24) for batch in (1, 2, 7, 32)}
    assert all(math.isfinite(each) for each in runs[1][1]), f"the logprobs are {runs[1][1]}"
    assert all(run == runs[1] for run in runs.values()), f"the results differ: {runs}"
    expect_quiet_end(server)
    return f"the same {len(runs[1][1])} logprobs at batch {', '.join(map(str, runs))}"


def experts(server):
    """Prompts of unequal lengths reach the four engines at once, so the experts' sums are uneven."""
    layout = "-dp 4 -ep --max-num-seqs 2 --data-parallel-address 10.200.0.1"
    server.start("experts", layout, "--api-server-count 1")
    with ThreadPoolExecutor(6) as pool:
        answers = list(
            pool.map(lambda length: server.complete([length], length, 12), (5, 700, 33, 260, 90, 17))
        )
    for tokens, logprobs in answers:
        assert len(tokens) == 12 and all(math.isfinite(each) for each in logprobs), f"{tokens}, {logprobs}"
    expect_quiet_end(server)
    return f"{len(answers)} requests served"


def watch_request(server):
    """What `arx status` on the last box sees of one request."""
    before = watching.finds(server.options.build, BOXES - 1)
    whole_stream(server)
    after = watching.finds(server.options.build, BOXES - 1)
    sums = TOKENS * 2 * models.LAYERS  # a layer has two for each token, mostly replayed from a graph
    for box in range(BOXES):
        sent, received, calls = watching.growth(before, after, box)
        seen = f"box{box} sent {sent} bytes and received {received}, in {calls}"
        assert calls.get("one_shot", 0) + calls.get("two_shot", 0) >= sums, seen
        assert min(sent, received) >= sums * 2 * models.HIDDEN, seen
    return seen


def kill_head(server):
    began, checker = time.monotonic(), [os.getpid()]
    counts = [len(watching.processes_on(box, checker)) for box in range(BOXES)]
    assert all(counts), f"the boxes have {counts} processes while they serve"
    server.ranks[0].kill()
    for box in range(BOXES):
        left = watching.left_on(box, checker, PATIENCE_S)
        assert not left, f"processes are left on box{box}: {left}"
    told = server.said("on box0 (the head) was killed")
    assert len(told) == BOXES, f"not every box said why it stopped: {told}"
    return f"all {sum(counts)} processes ended within {time.monotonic() - began:.0f} s of the head"


def boxes(server):
    """The same line on every box serves, `arx status` sees it, and killing the head ends it everywhere."""
    server.start_with_one_line(*DENSE)
    whole_stream(server)
    try:
        seen = watch_request(server)
    except AssertionError as error:  # a start is too dear to leave the rest unchecked
        raise AssertionError(f"{error}; {kill_head(server)}") from error
    return f"{TOKENS} tokens; {seen}; {kill_head(server)}"


CASES = {case.__name__: case for case in (invariant, experts, split, kill, boxes, ring, pair)}
TIMED = {
    "ring": ["ring", 4],
    "pair": ["chain", 2],
}  # with their cablings; the other cases have a ring of four


def out_of_time(*_):
    raise AssertionError("out of time")


def main():
    parser = argparse.ArgumentParser()
    for name, kind in {"label": str, "build": Path, "work": Path, "cache": str, "limit": int}.items():
        parser.add_argument(name, type=kind)
    parser.add_argument("vllm", nargs=argparse.REMAINDER)
    options, began = parser.parse_args(), time.monotonic()
    server = Server(options)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # the rig ignores it, and vLLM must not
    signal.signal(signal.SIGALRM, out_of_time)
    signal.alarm(options.limit)
    word, lines = "PASS", []
    try:
        found = CASES[options.label.split(".")[0]](server)
        lines += [found] if isinstance(found, str) else found
    except (AssertionError, OSError, subprocess.TimeoutExpired) as error:
        word, lines = "FAIL", [repr(error), *lines, *server.said("warning")[:6]]
        lines += server.evidence()
    text = "\n    ".join(line[:400] for line in lines)
    print(f"{word} {options.label} ({time.monotonic() - began:.0f} s): {text}", flush=True)
    return word == "FAIL"  # the rig ends what is left on the boxes


if __name__ == "__main__":
    sys.exit(main())
