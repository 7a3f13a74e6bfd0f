"""Writes each FILE.json as FILE.flat: a line of `path value` for every member, as in `boxes.0.name box0`.

An array's or an object's value is its members' values, joined by spaces. Anything but strict JSON fails.
"""

import json
import sys
from pathlib import Path
from typing import Any, NoReturn


def refuse(word: str) -> NoReturn:
    raise ValueError(f"{word} is not JSON")


def flatten(path: str, value: Any, lines: list[str]) -> str:
    if isinstance(value, dict | list):
        members = value.items() if isinstance(value, dict) else enumerate(value)
        text = " ".join(flatten(f"{path}.{key}", member, lines) for key, member in members)
    else:
        text = value.replace("\n", "\\n") if isinstance(value, str) else json.dumps(value)
    lines.append(f"{path[1:]} {text}\n")
    return text


for name in sys.argv[1:]:
    found: list[str] = []
    flatten("", json.loads(Path(name).read_text("utf-8"), parse_constant=refuse), found)
    Path(name).with_suffix(".flat").write_text("".join(found), "utf-8")
