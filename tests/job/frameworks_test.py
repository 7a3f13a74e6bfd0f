"""The real torchrun, accelerate and Lightning on Gloo, started by `arx run --boxes` with no multi-node flags.

FRAMEWORKS_VENV names a venv that has them. By default they are looked for in the one that runs pytest."""

import os
import sys
from pathlib import Path

import pytest
from launchers import everywhere, succeed

VENV = Path(os.environ.get("FRAMEWORKS_VENV", sys.prefix)).resolve()

# Each program ends by summing 10 to the power of each rank, which only one job of three boxes gets right.
FINISH = """
import os, pathlib, torch.distributed as dist
total = torch.tensor(10 ** dist.get_rank())
dist.all_reduce(total)
result = f"{dist.get_backend()} {dist.get_rank()} {total}"
pathlib.Path("result." + os.environ["NCCL_HOSTID"]).write_text(result)
dist.destroy_process_group()"""

TORCH = "import torch; torch.distributed.init_process_group('gloo')"
ACCELERATE = "import accelerate, torch; assert accelerate.Accelerator(cpu=True).num_processes == 3"
FABRIC = "import lightning, torch; assert lightning.Fabric().world_size == 3"
TRAINER = """import lightning, torch
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
    def training_step(self, batch):
        return self.weight * 3 * self.global_rank
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)
model = Model()
quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
trainer = lightning.Trainer(accelerator="cpu", devices=1, num_nodes=3, strategy="ddp", max_steps=1, **quiet)
trainer.fit(model, [0])
assert model.weight == -3, "the mean of the three boxes' gradients"
"""

# What `accelerate config` writes for one machine. arx's flags must overrule it.
ONE_MACHINE = """compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
machine_rank: 0
num_machines: 1
num_processes: 1
rdzv_backend: static
same_network: true
"""

STARTS = {
    "torchrun": ("torch", TORCH, "torchrun train.py"),
    "torchrun_in_a_script": ("torch", TORCH, "bash job.sh"),
    "torchrun_with_an_endpoint": ("torch", TORCH, "torchrun --rdzv-endpoint 10.200.0.2:29400 train.py"),
    "accelerate": ("accelerate", ACCELERATE, "accelerate launch --cpu train.py"),
    "accelerate_with_a_config": (
        "accelerate",
        ACCELERATE,
        "accelerate launch --config_file one.yaml train.py",
    ),
    "lightning_fabric": ("lightning", FABRIC, "fabric run --accelerator cpu --strategy ddp train.py"),
    "lightning_trainer": ("lightning", TRAINER, "python train.py"),
}


def case(name):
    package = STARTS[name][0]
    is_absent = not any(VENV.glob(f"lib/python*/site-packages/{package}"))
    reason = f"{package} is not installed in {VENV}; set FRAMEWORKS_VENV"
    return pytest.param(name, marks=pytest.mark.skipif(is_absent, reason=reason))


@pytest.mark.boxes("ring 3")
@pytest.mark.parametrize("name", [case(name) for name in STARTS])
def test_three_boxes_make_one_job(name):
    _, program, line = STARTS[name]
    Path("train.py").write_text(program + FINISH)
    Path("one.yaml").write_text(ONE_MACHINE)
    Path("job.sh").write_text(f". {VENV}/bin/activate\ntorchrun --nproc-per-node 1 train.py\n")
    path = os.environ["PATH"] if "job.sh" in line else f"{VENV}/bin:{os.environ['PATH']}"
    succeed(everywhere(*line.split(), PATH=path, CUDA_VISIBLE_DEVICES="", HOME=str(Path.cwd())))
    ranks = [1, 0, 2] if "endpoint" in name else [0, 1, 2]
    assert [Path(f"result.box{box}").read_text() for box in range(3)] == [
        f"gloo {rank} 111" for rank in ranks
    ]
