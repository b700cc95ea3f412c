"""submitit: a Metropolis chain that saves every so many steps and on USR2. Run this on a login node."""

import argparse
import hashlib
import json
import math
import os
import random
from pathlib import Path

import submitit


def advance(step, x):
    draw = random.Random(step)
    for _ in range(100):
        proposal = x + draw.gauss(0, 0.02)
        if draw.random() < math.exp((x**2 - proposal**2) / 2):
            x = proposal
    return step + 1, x


class Chain:
    state = None

    @property
    def path(self):
        # The variable exists only inside the job.
        return Path(os.environ["CHECKPOINT_DIR"], "state.json")

    def __call__(self, steps, every):
        # One value, so that a signal never finds the step and the position out of line.
        self.state = json.loads(self.path.read_text()) if self.path.exists() else (0, 0.0)
        print(f"starting from step {self.state[0]}")
        while self.state[0] < steps:
            self.state = step, x = advance(*self.state)
            if step % max(every // 10, 1) == 0:
                print(f"step {step}: x {x:.4f}")
            if step % every == 0:
                self.write()
        step, x = self.state
        print(f"finished at step {step}, result {hashlib.sha256(x.hex().encode()).hexdigest()[:16]}")
        return x

    def write(self):
        self.path.write_text(json.dumps(self.state))

    def checkpoint(self, steps, every):
        """submitit calls this on USR2, and then requeues the job."""
        if self.state:
            self.write()
        return submitit.helpers.DelayedSubmission(Chain(), steps, every)


parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=5_000_000)
parser.add_argument("--every", type=int, default=500_000, help="steps between checkpoints")
args = parser.parse_args()

executor = submitit.AutoExecutor(folder="logs", cluster="slurm")
executor.update_parameters(
    timeout_min=60,
    stderr_to_stdout=True,
    slurm_additional_parameters={"checkpoint-pool": "fast"},
)
print(executor.submit(Chain(), args.steps, args.every).job_id)
