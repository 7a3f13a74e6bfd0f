"""A pair of boxes with a Spark's balance of compute and wire, and the table of exposed times."""

PAIR_WIRE = "WIRE_GBPS=100 WIRE_THREADS=2"
# 37% of an H100's or H200's multiprocessors are a GB10's 48.
# MPS gives a process two work queues, and not the usual eight, so that unrelated streams wait for each other.
PAIR = f"{PAIR_WIRE} CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=37 CUDA_DEVICE_MAX_CONNECTIONS=8"
# NCCL's IB transport needs these on a device that is not an mlx5.
NCCL_ON_THE_WIRE = "NCCL_NET=IB NCCL_IB_GID_INDEX=3 NCCL_IB_MERGE_NICS=0 NCCL_GIN_TYPE=0"


def settings(text):
    return dict(word.split("=", 1) for word in text.split())


def report(results, rows):
    """`results` has each library's steps, as {name: (ms without collectives, exposed ms)}. Each of `rows` is
    (title, prefix, target), and shows a library's best step with that prefix, against NCCL's best."""
    for library, steps in results.items():
        cells = [f"{name} {bare:.2f}{exposed:+.2f}" for name, (bare, exposed) in steps.items()]
        print(f"{library}:", *cells, sep="  ")
    print(f"\n{'Exposed time':38}{'ms':>8}{'of the step':>13}{'of NCCL':>9}{'target':>8}")
    for title, prefix, target in rows:
        best = {}
        for library, steps in results.items():
            if times := [pair for name, pair in steps.items() if name.startswith(prefix)]:
                best[library] = min(times, key=lambda pair: pair[1])
        peer = min((pair[1] for library, pair in best.items() if library.startswith("NCCL")), default=0)
        if best:
            print(f"{title:68}{target or '':>8}".rstrip())
        for library, (bare, exposed) in best.items():
            share = f"{exposed / peer:.2f}" if peer > 0 else ""
            print(f"  {library:36}{exposed:8.2f}{exposed / (bare + exposed):13.0%}{share:>9}".rstrip())
