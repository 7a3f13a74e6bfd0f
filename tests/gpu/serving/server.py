"""One vLLM server on all the boxes, and a client for it. For a process on box 0."""

import contextlib
import http.client
import json
import os
import random
import re
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

from serving import models
from watching import pids_on

BOXES, HEAD = int(os.environ.get("BOXES", "4")), "10.200.0.1"
URL = f"http://{HEAD}:8000"
ARGUMENTS = """--served-model-name m --attention-backend TRITON_ATTN
--max-model-len 1024 --max-num-batched-tokens 2048 --kv-cache-memory-bytes 100000000
--gpu-memory-utilization 0.03 --no-enable-prefix-caching"""
ENVIRONMENT = {
    "ARX_LOG": "info",
    "WIRE_IDLE": "nap",
    "OMP_NUM_THREADS": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "PYTHONUNBUFFERED": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_ALLREDUCE_USE_SYMM_MEM": "0",  # vLLM has it for an H100, and not for a GB10
}
PATIENCE_S = 90  # for the next byte of an answer
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def prepended(name, path):
    return {name: os.pathsep.join(filter(None, [str(path), os.environ.get(name)]))}


class Server:
    def __init__(self, options):
        self.options, self.ranks = options, []
        self.logs = [options.work / "logs" / f"{options.label}.{rank}.log" for rank in range(BOXES)]
        self.logs[0].parent.mkdir(exist_ok=True)

    def start(self, model, arguments, head_arguments="", **settings):
        """With each box's flags and variables written out by hand."""
        for rank in range(BOXES):
            command = ["--", sys.executable, "-m", "vllm.entrypoints.cli.main", *self.serve(model, arguments)]
            command += ["--nnodes", str(BOXES), "--master-addr", HEAD, "--node-rank", str(rank)]
            command += ["--headless"] if rank else head_arguments.split()
            own = {"NCCL_SOCKET_IFNAME": "lan0", "GLOO_SOCKET_IFNAME": "lan0"}
            self.launch(rank, command, **settings, **own, VLLM_HOST_IP=f"10.200.0.{rank + 1}")
        self.await_health()

    def start_with_one_line(self, model, arguments):
        for rank in range(BOXES):
            self.launch(rank, ["--boxes", str(BOXES), "--", "vllm", *self.serve(model, arguments)])
        self.await_health()

    def serve(self, model, arguments):
        options = self.options
        return ["serve", options.work / "models" / model, *f"{ARGUMENTS} {arguments}".split(), *options.vllm]

    def launch(self, rank, words, **settings):
        options = self.options
        environment = {**os.environ, **ENVIRONMENT, **settings, "NCCL_HOSTID": f"box{rank}"}
        environment["VLLM_CACHE_ROOT"] = str(options.work / options.cache)
        environment |= prepended("LD_LIBRARY_PATH", options.build / "wire")
        environment |= prepended("PYTHONPATH", Path(__file__).parent / "site")
        command = ["ip", "netns", "exec", f"box{rank}", options.build / "bin/arx", "run", "--strict", *words]
        with self.logs[rank].open("w") as output:
            self.ranks.append(
                subprocess.Popen(
                    command, env=environment, stdout=output, stderr=output, start_new_session=True
                )
            )

    def await_health(self):
        while not self.is_healthy():
            assert all(rank.poll() is None for rank in self.ranks), "the server did not start"
            time.sleep(0.3)

    def is_healthy(self):
        try:
            return opener.open(f"{URL}/health", timeout=2).status == 200
        except OSError:
            return False

    def said(self, words):
        """The lines of arx's, from all ranks, that have these words."""
        lines = (line for log in self.logs for line in log.read_text(errors="replace").splitlines())
        return [line[line.index("arx box") :] for line in lines if "arx box" in line and words in line]

    def evidence(self):
        """Of each box's log: what `arx run --boxes` did, the first errors, and the end."""
        found = []
        for rank, log in enumerate(self.logs):
            lines = log.read_text(errors="replace").splitlines() if log.exists() else []
            causes = [line for line in lines[:-8] if re.search(r"flags added:|stopping the|\wError: ", line)]
            found += [f"{rank}| {line}" for line in causes[:5] + lines[-8:]]
        return found

    def post(self, seeds, length, tokens, **more):
        """One prompt of `length` random tokens for each seed."""
        prompts = [random.Random(seed).choices(range(3, models.VOCABULARY), k=length) for seed in seeds]
        body = {"model": "m", "prompt": prompts, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
        body |= {"return_token_ids": True, **more}
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{URL}/v1/completions", json.dumps(body).encode(), headers)
        return opener.open(request, timeout=PATIENCE_S)

    def complete(self, seeds, length, tokens):
        """The first prompt's tokens and their logprobs."""
        choice = json.load(self.post(seeds, length, tokens, logprobs=0))["choices"][0]
        return choice["token_ids"], choice["logprobs"]["token_logprobs"]

    def stream(self, tokens, after_each=lambda count: None):
        """The tokens that arrived, and the error that ended the stream, or None."""
        seen = []
        try:
            for line in self.post([0], 32, tokens, stream=True):
                event = json.loads(line[len("data: ") :]) if line.startswith(b"data: {") else {"choices": []}
                if "choices" not in event:
                    return seen, str(event)
                for choice in event["choices"]:
                    seen += choice["token_ids"]
                    after_each(len(seen))
        except (ConnectionError, http.client.HTTPException) as error:
            return seen, repr(error)
        return seen, None

    def kill_box(self, box):
        for pid in pids_on(box):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def interrupt(self):
        """As Ctrl-C on every box does. Waits until all have ended."""
        for rank in self.ranks:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(rank.pid, signal.SIGINT)
        for rank in self.ranks:
            rank.wait(PATIENCE_S)
