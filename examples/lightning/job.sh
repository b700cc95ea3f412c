#!/bin/bash
#SBATCH --checkpoint-pool=fast
#SBATCH --ntasks-per-node=1
#SBATCH --signal=USR1@90
# On USR1 Lightning saves and requeues the job. Slurm sends that signal to steps only, hence srun.
srun python train.py --dir "$CHECKPOINT_DIR" "$@"
