"""What a serving user must see. check-vllm runs each case as a program, on box 0 of its own boxes."""

import argparse
import fcntl
import itertools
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
from serving.server import BOXES, FRAMEWORKS, PATIENCE_S

TOKENS, TIMED_TOKENS, FAULT_AT = 64, 400, 8
BATCHES = 1, 2, 7, 32
LANES = 2  # of a cable
FAULTS_APART_S = 3  # on servers that share the GPU, whose driver can lose one of two traps that come at once
ERROR_WITHIN_S = int(os.environ.get("ARX_TIMEOUT_S", "20")) + 15


def start_dense(server):
    server.start("dense", server.batches(1, 2))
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
    server.start("dense", server.batches(1, 2), ARX_LAN_FAILOVER="0")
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
            server.start("dense", server.batches(1, 2))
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


def expect_overlap(server):
    for words in "sums run beside its projections", "prefetch the next weights":
        assert len(server.said(words)) == BOXES, f"not every rank says: {words}"


def same_at_every_batch(server):
    """Returns the answers to three prompts. --overlap cuts the first, and in SGLang's graphs the second."""
    answers = []
    for length, batches in (2048, (1, 1, 2)), (700, (1, 2)), (37, BATCHES):
        runs = [server.complete(range(batch), length, 16) for batch in batches]
        assert all(math.isfinite(each) for each in runs[0][1]), f"the logprobs are {runs[0][1]}"
        assert all(run == runs[0] for run in runs), f"{length} tokens at batches of {batches} gave {runs}"
        answers.append(runs[0])
    return answers


def same_as_other_servers(server, answers):
    """Of this run's servers, each compares its answers with those of all before it."""
    work = server.options.work
    with timing.lock(server, "comparing", fcntl.LOCK_EX):
        others = {path.suffix[1:]: path.read_text() for path in work.glob("answers.*")}
        (work / f"answers.{server.options.label.split('.')[0]}").write_text(str(answers))
    for name, theirs in others.items():
        assert theirs == str(answers), f"{name} gave {theirs}, and this server {answers}"
    return f"the same logprobs at batch {', '.join(map(str, BATCHES))}" + "".join(
        f", and as {name}" for name in others
    )


def prefill_through_pulled_cable(server, expected):
    with ThreadPoolExecutor(1) as pool:
        pull, count = pool.submit(move_cables, "down", [0]), 0
        while True:
            pulled = pull.done() and (pull.result() or server.said("lost the lane"))
            tokens, logprobs = server.complete([0], 2048, 1)
            assert (tokens[0], logprobs[0]) == (expected[0][0], expected[1][0]), "a prefill changed"
            count += 1
            if pulled:
                return f"one cable pulled: {count} prefills unchanged"


def deterministic(server, ring, overlap):
    """On a ring, a script starts the server under --boxes. With --overlap, that ring is then cut."""
    server.launcher += ["--deterministic", *["--overlap"] * overlap]
    server.options.cache = f"cache.{server.options.label}"  # shared with no other server
    if ring:
        script = ["bash", "-c", '"$@"; exit', "-"]
        server.start_with_one_line("dense", server.batches(*BATCHES), script, ARX_LAN_FAILOVER="0")
    else:
        server.start("dense", server.batches(*BATCHES))
    answers = same_at_every_batch(server)
    yield same_as_other_servers(server, answers)
    if overlap:
        expect_overlap(server)
    elif ring and server.options.framework == "vllm":  # SGLang kills its ranks, which arx warns of
        expect_quiet_end(server)
    if ring and overlap:
        expected = whole_stream(server, TIMED_TOKENS)
        yield prefill_through_pulled_cable(server, answers[0])
        yield "a second: " + expect_error(server, expected, lambda: move_cables("down", [2]))


def routed(server):
    """--overlap on experts, uncompiled. In SGLang, this model sums its attention outside the projection."""
    server.launcher += ["--deterministic", "--overlap"]
    server.start("routed", server.eager)
    same_at_every_batch(server)
    expect_overlap(server)
    return "the same logprobs in one piece and in several, and at every batch size"


def sequence(server):
    """vLLM's sequence parallelism, which 0.26 has for compiled models."""
    config = '{"pass_config":{"enable_sp":true,"sp_min_token_num":1024},"cudagraph_capture_sizes":[2]}'
    server.start("dense", f"--max-num-seqs 2 --compilation-config {config}")
    before = watching.finds(server.options.build, BOXES - 1)
    tokens, logprobs = server.complete([0], 2048, 12)
    _, _, calls = watching.growth(before, watching.finds(server.options.build, BOXES - 1), 0)
    assert len(tokens) == 12 and all(math.isfinite(each) for each in logprobs), f"{tokens}, {logprobs}"
    assert calls.get("reduce_scatter", 0) >= 2 * models.LAYERS, f"the request made {calls}"
    return f"the request made {calls}"


def experts(server):
    """Prompts of unequal lengths reach the four engines at once, so the experts' sums are uneven."""
    layout = "-tp 1 -dp 4 -ep --max-num-seqs 2 --data-parallel-address 10.200.0.1"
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
    told = server.said("stopping the command, because `arx run` on box0 (the head) was killed")
    assert len(told) == BOXES, f"not every box said why it stopped: {told}"
    return f"all {sum(counts)} processes ended within {time.monotonic() - began:.0f} s of the head"


def boxes(server):
    """The same line on every box serves, `arx status` sees it, and killing the head ends it everywhere."""
    server.start_with_one_line("dense", server.batches(1, 2))
    whole_stream(server)
    try:
        seen = watch_request(server)
    except AssertionError as error:  # a start is too dear to leave the rest unchecked
        raise AssertionError(f"{error}; {kill_head(server)}") from error
    return f"{TOKENS} tokens; {seen}; {kill_head(server)}"


CASES = {case.__name__: case for case in (experts, routed, sequence, split, kill, boxes, ring, pair)}
CABLINGS = {"ring": ["ring", 4], "pair": ["chain", 2], "routed": ["chain", 2], "sequence": ["chain", 2]}
for shape, overlap in itertools.product(("ring", "switch"), (False, True)):
    name = f"deterministic-{shape}{'-overlap' * overlap}"
    CASES[name] = partial(deterministic, ring=shape == "ring", overlap=overlap)
    CABLINGS[name] = [shape, 4]
TIMED, ONLY_VLLM = ("ring", "pair"), ("experts", "sequence")


def out_of_time(*_):
    raise AssertionError("out of time")


def main(cases):
    parser = argparse.ArgumentParser()
    kinds = {"label": str, "framework": str, "build": Path, "work": Path, "cache": str, "limit": int}
    for name, kind in kinds.items():
        parser.add_argument(name, type=kind)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options, began = parser.parse_args(), time.monotonic()
    server = FRAMEWORKS[options.framework](options)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # the rig ignores it, and vLLM must not
    signal.signal(signal.SIGALRM, out_of_time)
    signal.alarm(options.limit)
    word, lines = "PASS", []
    try:
        found = cases[options.label.split(".")[0]](server)
        lines += [found] if isinstance(found, str) else found
    except (AssertionError, OSError, subprocess.TimeoutExpired) as error:
        word, lines = "FAIL", [repr(error), *lines, *server.said("warning")[:6]]
        lines += server.evidence()
    text = "\n    ".join(line[:400] for line in lines)
    print(f"{word} {options.label} ({time.monotonic() - began:.0f} s): {text}\n", end="", flush=True)
    return word == "FAIL"  # the rig ends what is left on the boxes


if __name__ == "__main__":
    sys.exit(main(CASES))
