"""Times a prefill and a decode step on one library, for tests/speed/exposed-serving."""

import fcntl
import json
import statistics
import sys
import time
from functools import partial

from serving import cases, models, timing

# A decode step's sums have 60 KiB. The layers are sized to bring NCCL's share of a step near 15 to 20%: see
# docs/figures.md. Every token goes to all eight experts, or skipping the sums would change the work.
BATCH, PROMPT, STEPS, REPEATS = 6, 4096, 120, 5
SHAPE = {
    "hidden_size": 5120,
    "num_hidden_layers": 3,
    "num_attention_heads": 160,
    "num_key_value_heads": 8,
    "head_dim": 128,
}
MODELS = {
    "heavy-dense": models.MODELS["dense"] | SHAPE | {"intermediate_size": 122880},
    "heavy-experts": models.MODELS["routed"]
    | SHAPE
    | {"moe_intermediate_size": 12288, "num_experts_per_tok": 8},
}
LIBRARIES = {"skipped": None, "NCCL": None, "arx": [], "overlap": ["--overlap"]}  # with arx's options


def milliseconds(server, batch, length, tokens):
    times = []
    for _ in range(REPEATS):
        began = time.monotonic()
        server.post(range(batch), length, tokens).read()
        times.append(1e3 * (time.monotonic() - began))
    return statistics.median(times)


def measure(server, library):
    options, model = server.options, server.options.label.split(".")[1]
    server.launcher = ["env"] if LIBRARIES[library] is None else server.launcher + LIBRARIES[library]
    server.vocabulary //= 2  # rank 0's half: without its sum, any other token's embedding is zeros there
    settings = {"WIRE_IDLE": "", "SKIP_COLLECTIVES": "1" * (library == "skipped")}
    if LIBRARIES[library] is not None:
        settings["NCCL_NET"] = "arx"
    with timing.lock(server, "untimed", fcntl.LOCK_SH):
        with timing.lock(server, "gpu", fcntl.LOCK_SH):
            server.start(model, f"{server.batches(BATCH)} --load-format dummy", **settings)
            for length in PROMPT, PROMPT, 16:
                server.post(range(BATCH if length < PROMPT else 1), length, 4).read()
        with timing.lock(server, "gpu", fcntl.LOCK_EX):
            short, long = (milliseconds(server, BATCH, 16, 8 + steps) for steps in (0, STEPS))
            times = {"prefill": milliseconds(server, 1, PROMPT, 1), "decode": (long - short) / STEPS}
    (options.work / f"times.{options.label}").write_text(json.dumps(times))
    with timing.lock(server, "untimed", fcntl.LOCK_EX):  # an ending server would disturb the next timing
        if library == "overlap":
            cases.expect_overlap(server)
    # arx measures the links while the servers start, so a busy host can change its thresholds.
    return [", ".join(f"{name} {ms:.3f} ms" for name, ms in times.items()), *server.said("one shot")[-1:]]


if __name__ == "__main__":
    sys.exit(cases.main({library: partial(measure, library=library) for library in LIBRARIES}))
