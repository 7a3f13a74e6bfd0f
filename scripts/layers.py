#!/usr/bin/env python3
"""Usage: scripts/layers.py BUILD_TREE

Fails on an include that points up, and on more than two files that call each other in a cycle.
It reads the calls from the product's object files, and builds those first."""

import json
import re
import subprocess
import sys
from pathlib import Path

# From the bottom up. A file may include its own folder and those in earlier rows.
LAYERS = [
    ["include/"],
    ["base/"],
    ["topology/"],
    ["transport/common/"],
    ["transport/link/"],
    ["transport/wireup/"],
    ["transport/forward/"],
    ["transport/flow/"],
    ["transport/"],
    ["cluster/"],
    ["fused_kernels/schedule/"],
    ["fused_kernels/device/"],
    ["fused_kernels/proxy/"],
    ["fused_kernels/"],
    ["nccl/"],
    ["interposer/", "net_plugin/", "tuner_plugin/"],
    ["cli/", "python/"],
    ["bench/"],
]
ROW = {folder: row for row, folders in enumerate(LAYERS) for folder in folders}

# Of these folders, others may include only the headers named.
INTERFACES = {
    "transport/link/": {"link.h"},
    "transport/wireup/": {"wireup.h"},
    "transport/forward/": {"forward.h"},
    "transport/flow/": {"flow.h", "copy.h"},
}


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def folder_of(path: str) -> str | None:
    return max((folder for folder in ROW if path.startswith(folder)), key=len, default=None)


def bad_includes() -> list[str]:
    problems = []
    for path in output("git", "ls-files", "*.[ch]", "*.cu", "*.cuh", "*.def", ":!tests").split():
        own = folder_of(path)
        if not own:
            problems.append(f"{path} is in no layer; add its folder to scripts/layers.py")
            continue
        for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', Path(path).read_text(), re.MULTILINE):
            found = next((file for file in (Path(path).parent / name, Path(name)) if file.is_file()), None)
            if not found:
                continue
            header = str(found.resolve().relative_to(Path.cwd()))
            other = folder_of(header)
            if other == own:
                continue
            if not other or ROW[other] >= ROW[own]:
                problems.append(f"{path} includes {header}, which is not below it")
            elif other in INTERFACES and found.name not in INTERFACES[other]:
                problems.append(f"{path} includes {header}, which is private to its layer")
    return problems


def calls(build: Path) -> dict[str, set[str]]:
    """For each of the product's files, those that define a symbol that it uses."""
    objects = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source, words = Path(entry["file"]), entry["command"].split()
        target = Path(entry["directory"], words[words.index("-o") + 1])
        if source.is_relative_to(Path.cwd()) and target.relative_to(build).parts[0] != "tests":
            objects[str(source.relative_to(Path.cwd()))] = target
    targets = [str(target.relative_to(build)) for target in objects.values()]
    subprocess.run(["cmake", "--build", str(build), "--target", *targets], check=True)
    definers: dict[str, set[str]] = {}
    uses: dict[str, set[str]] = {source: set() for source in objects}
    for source, target in objects.items():
        for line in output("nm", "--portability", "--extern-only", str(target)).splitlines():
            symbol, kind = line.split()[:2]
            if kind == "U":
                uses[source].add(symbol)
            elif kind in "TDBR":
                definers.setdefault(symbol, set()).add(source)
    return {
        source: {file for symbol in used for file in definers.get(symbol, ())}
        for source, used in uses.items()
    }


def cycles(graph: dict[str, set[str]]) -> list[str]:
    reach = {file: set(called) for file, called in graph.items()}
    for through in graph:
        for reached in reach.values():
            if through in reached:
                reached |= reach[through]
    groups = {tuple(sorted(other for other in reach[file] if file in reach[other])) for file in graph}
    return [
        f"these call each other in a cycle: {' '.join(group)}" for group in sorted(groups) if len(group) > 2
    ]


if __name__ == "__main__":
    sys.exit("\n".join(bad_includes() + cycles(calls(Path(sys.argv[1]).resolve()))) or 0)
