#!/bin/bash
#SBATCH --checkpoint-pool=fast
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
export MASTER_ADDR=$(scontrol show hostnames | head -1) MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))
srun python train.py --dir "$CHECKPOINT_DIR" "$@"
