"""Starts a server again under `arx run`. Python imports this at every start, through arx_mod.pth.

A mod cannot change the server's command line, which may be `vllm serve` or `python3 -m ...`. The launchers
give the multi-node flags themselves, so this does not use `--boxes`. It could not: sparkrun starts the other
boxes only once the head's server listens."""

import os
import sys

COMMANDS = (["vllm", "serve"], ["sglang", "serve"], ["ray", "start"])
MODULES = ("vllm.entrypoints.", "sglang.launch_server")


def is_server() -> bool:
    if sys.argv[0] == "-m":  # Python has yet to find the module, whose name is the word before its arguments
        word = sys.orig_argv[-len(sys.argv)]
        return (word.partition("m")[2] if word.startswith("-") else word).startswith(MODULES)  # -mNAME too
    return [os.path.basename(sys.argv[0]), *sys.argv[1:2]] in COMMANDS


def start_under_arx() -> None:
    arx = os.path.join(os.path.dirname(__file__), "arx/bin/arx")
    try:
        os.execv(arx, [arx, "run", "--", sys.executable, *sys.orig_argv[1:]])
    except OSError as error:  # Python would print an exception, and start the server without arx
        os.write(2, f"arx mod: cannot start {arx}: {error.strerror}; apply the mod again\n".encode())
        os._exit(126)


# `arx run` and `arx env` name the plugin by its path. By hand it is just "arx", with no interposer.
if not os.environ.get("NCCL_NET_PLUGIN", "").endswith("/libnccl-net-arx.so") and is_server():
    start_under_arx()
