"""Plain PyTorch: overwrites one checkpoint with torch.save, and resumes from it."""

import argparse
import hashlib
from pathlib import Path

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--dir", type=Path, required=True)
parser.add_argument("--steps", type=int, default=200_000)
parser.add_argument("--every", type=int, default=20_000, help="steps between checkpoints")
args = parser.parse_args()

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
step = 0

path = args.dir / "state.pt"
if path.exists():
    state = torch.load(path)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    torch.set_rng_state(state["random"])
    step = state["step"]
print(f"starting from step {step}")

while step < args.steps:
    x = torch.randn(16, 8)
    loss = nn.functional.mse_loss(model(x), x.sin().sum(1, keepdim=True))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    step += 1
    if step % max(args.every // 10, 1) == 0:
        print(f"step {step}: loss {loss.item():.4f}")
    if step % args.every == 0:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "random": torch.get_rng_state()}
        torch.save({**state, "step": step}, path)

weights = nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
print(f"finished at step {step}, result {hashlib.sha256(weights).hexdigest()[:16]}")
