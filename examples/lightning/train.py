"""Lightning: saves every so many steps and on USR1, and resumes from the newest of those."""

import argparse
import hashlib
import itertools
from pathlib import Path

import torch
from lightning.pytorch import LightningModule, Trainer, seed_everything
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--dir", type=Path, required=True)
parser.add_argument("--steps", type=int, default=200_000)
parser.add_argument("--every", type=int, default=20_000, help="steps between checkpoints")
args = parser.parse_args()


class Regression(LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)

    def on_train_start(self):
        print(f"starting from step {self.global_step}")

    def training_step(self, batch):
        # Lightning does not restore a plain loader's position, so the step number chooses the data.
        x = torch.randn(16, 8, generator=torch.Generator().manual_seed(self.global_step))
        return nn.functional.mse_loss(self.net(x), x.sin().sum(1, keepdim=True))

    def on_train_batch_end(self, outputs, batch, batch_idx):
        if self.global_step % max(args.every // 10, 1) == 0:
            print(f"step {self.global_step}: loss {outputs['loss']:.4f}")


seed_everything(0)
model = Regression()
trainer = Trainer(
    default_root_dir=args.dir,  # where USR1 puts hpc_ckpt_N.ckpt
    callbacks=[ModelCheckpoint(args.dir, filename="{step}", every_n_train_steps=args.every)],
    max_steps=args.steps,
    logger=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
newest = max(args.dir.glob("*.ckpt"), key=lambda path: path.stat().st_mtime_ns, default=None)
trainer.fit(model, itertools.count(), ckpt_path=newest)

weights = nn.utils.parameters_to_vector(model.parameters()).detach().cpu().numpy()
print(f"finished at step {trainer.global_step}, result {hashlib.sha256(weights).hexdigest()[:16]}")
