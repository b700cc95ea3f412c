"""Several nodes, with torch.distributed.checkpoint: each rank writes its shards into one directory."""

import argparse
import hashlib
import os
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--dir", type=Path, required=True)
parser.add_argument("--steps", type=int, default=200_000)
parser.add_argument("--every", type=int, default=20_000, help="steps between checkpoints")
args = parser.parse_args()

rank, ranks = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
dist.init_process_group("gloo", rank=rank, world_size=ranks)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1))
parallel = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
step = 0


def state():
    return {"model": model.state_dict(), "step": torch.tensor(step), f"random{rank}": torch.get_rng_state()}


torch.manual_seed(1 + rank)
path = args.dir / "state"
if path.exists():
    dcp.load(restored := state(), checkpoint_id=path)
    torch.set_rng_state(restored[f"random{rank}"])
    step = int(restored["step"])
if rank == 0:
    print(f"starting from step {step}")

while step < args.steps:
    x = torch.randn(16, 8)
    loss = nn.functional.mse_loss(parallel(x), x.sin().sum(1, keepdim=True))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    step += 1
    if rank == 0 and step % max(args.every // 10, 1) == 0:
        print(f"step {step}: loss {loss.item():.4f}")
    if step % args.every == 0:
        dcp.save(state(), checkpoint_id=path)

if rank == 0:
    weights = nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
    print(f"finished at step {step}, result {hashlib.sha256(weights).hexdigest()[:16]}")
dist.destroy_process_group()
