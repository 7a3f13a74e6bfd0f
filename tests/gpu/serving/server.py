"""One server on all the boxes, and a client for it. For a process on box 0."""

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
ENVIRONMENT = {
    "ARX_LOG": "info",
    "WIRE_IDLE": "nap",
    "OMP_NUM_THREADS": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "PYTHONUNBUFFERED": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_ALLREDUCE_USE_SYMM_MEM": "0",  # vLLM has it for an H100, and not for a GB10
    "SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK": "0",  # the ranks share their GPU's memory
    "SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION": "0",
}
PATIENCE_S = 90  # for the next byte of an answer
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def prepended(name, path):
    return {name: os.pathsep.join(filter(None, [str(path), os.environ.get(name)]))}


class Server:
    """A subclass for each framework has its command line and its API."""

    vocabulary = models.VOCABULARY  # of the prompts

    def __init__(self, options):
        self.options, self.ranks = options, []
        self.logs = [options.work / "logs" / f"{options.label}.{rank}.log" for rank in range(BOXES)]
        self.logs[0].parent.mkdir(exist_ok=True)
        self.launcher = [options.build / "bin/arx", "run", "--strict"]

    def start(self, model, arguments, head_arguments="", **settings):
        """With each box's flags and variables written out by hand."""
        for rank in range(BOXES):
            command = [sys.executable, "-m", self.module, *self.serve(model, arguments)]
            command += self.place(rank).split() + ([] if rank else head_arguments.split())
            own = dict.fromkeys(["NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"], "lan0")
            own |= dict.fromkeys(["VLLM_HOST_IP", "SGLANG_HOST_IP"], f"10.200.0.{rank + 1}")
            self.launch(rank, command, **settings, **own)
        self.await_health()

    def start_with_one_line(self, model, arguments, wrapper=(), **settings):
        for rank in range(BOXES):
            command = [*wrapper, self.options.framework, *self.serve(model, arguments)]
            self.launch(rank, ["--boxes", str(BOXES), "--", *command], **settings)
        self.await_health()

    def serve(self, model, arguments):
        line = self.line.format(model=self.options.work / "models" / model)
        return [*f"{line} {arguments}".split(), *self.options.arguments]

    def launch(self, rank, words, **settings):
        options = self.options
        environment = {**os.environ, **ENVIRONMENT, **settings, "NCCL_HOSTID": f"box{rank}"}
        environment["VLLM_CACHE_ROOT"] = str(options.work / options.cache)
        environment["TORCHINDUCTOR_CACHE_DIR"] = str(options.work / options.cache / "inductor")
        environment |= prepended("LD_LIBRARY_PATH", options.build / "wire")
        environment |= prepended("PYTHONPATH", Path(__file__).parent / "site")
        command = ["ip", "netns", "exec", f"box{rank}", *self.launcher, *words]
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
        prompts = [random.Random(seed).choices(range(3, self.vocabulary), k=length) for seed in seeds]
        body = json.dumps(self.body(prompts, tokens) | more).encode()
        request = urllib.request.Request(URL + self.path, body, {"Content-Type": "application/json"})
        return opener.open(request, timeout=PATIENCE_S)

    def stream(self, tokens, after_each=lambda count: None):
        """The tokens that arrived, and the error that ended the stream, or None."""
        seen, line = [], b""
        try:
            for line in filter(bytes.strip, self.post([0], 32, tokens, stream=True)):
                if not line.startswith(b"data: {"):
                    continue
                event = json.loads(line[len("data: ") :])
                if (more := self.new_tokens(event, len(seen))) is None:
                    return seen, str(event)
                seen += more
                after_each(len(seen))
        except (ConnectionError, http.client.HTTPException) as error:
            return seen, repr(error)
        return seen, None if line.startswith(b"data: [DONE]") else "the stream was cut off"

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


class Vllm(Server):
    module, path = "vllm.entrypoints.cli.main", "/v1/completions"
    line = f"""serve {{model}} -tp {BOXES} --served-model-name m --attention-backend TRITON_ATTN
    --max-model-len 4608 --max-num-batched-tokens 4096 --kv-cache-memory-bytes 200000000
    --gpu-memory-utilization 0.03 --no-enable-prefix-caching"""
    eager = "--enforce-eager"

    @staticmethod
    def batches(*sizes):
        """The arguments for CUDA graphs of these batches, and for no larger batch."""
        config = json.dumps({"cudagraph_capture_sizes": sizes}).replace(" ", "")
        return f"--max-num-seqs {max(sizes)} --compilation-config {config}"

    @staticmethod
    def place(rank):
        return f"--nnodes {BOXES} --master-addr {HEAD} --node-rank {rank} {'--headless' * (rank > 0)}"

    @staticmethod
    def body(prompts, tokens):
        sampling = {"max_tokens": tokens, "temperature": 0, "ignore_eos": True}
        return {"model": "m", "prompt": prompts, "return_token_ids": True, **sampling}

    def complete(self, seeds, length, tokens):
        """The first prompt's tokens and their logprobs."""
        choice = json.load(self.post(seeds, length, tokens, logprobs=0))["choices"][0]
        return choice["token_ids"], choice["logprobs"]["token_logprobs"]

    @staticmethod
    def new_tokens(event, _):
        """None if the stream's event is an error."""
        return event["choices"][0]["token_ids"] if "choices" in event else None


class Sglang(Server):
    module, path = "sglang.launch_server", "/generate"
    line = f"""--model-path {{model}} --tp-size {BOXES} --host 0.0.0.0 --port 8000 --attention-backend triton
    --sampling-backend pytorch --grammar-backend none --context-length 4608 --chunked-prefill-size 4096
    --max-total-tokens 8192 --mem-fraction-static 0.95 --disable-radix-cache --sleep-on-idle"""
    eager = (
        "--cuda-graph-backend-decode disabled --cuda-graph-backend-prefill disabled --max-running-requests 32"
    )

    def start_with_one_line(self, model, arguments, wrapper=(), **settings):
        self.line = f"serve {self.line}"
        super().start_with_one_line(model, arguments, wrapper, **settings)

    @staticmethod
    def batches(*sizes):
        graphs = f"--cuda-graph-bs-decode {' '.join(map(str, sizes))} --cuda-graph-bs-prefill 128 1024"
        return f"--max-running-requests {max(sizes)} {graphs}"

    @staticmethod
    def place(rank):
        return f"--nnodes {BOXES} --dist-init-addr {HEAD}:29500 --node-rank {rank}"

    @staticmethod
    def body(prompts, tokens):
        sampling = {"max_new_tokens": tokens, "temperature": 0, "ignore_eos": True}
        return {"input_ids": prompts, "sampling_params": sampling}

    def complete(self, seeds, length, tokens):
        answer = json.load(self.post(seeds, length, tokens, return_logprob=True))[0]
        entries = answer["meta_info"]["output_token_logprobs"]
        return [entry[1] for entry in entries], [entry[0] for entry in entries]

    @staticmethod
    def new_tokens(event, count):
        failed = "error" in event or (event["meta_info"]["finish_reason"] or {}).get("type") == "abort"
        return None if failed else event["output_ids"][count:]


FRAMEWORKS = {"vllm": Vllm, "sglang": Sglang}
