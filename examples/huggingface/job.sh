#!/bin/bash
#SBATCH --checkpoint-pool=fast
python train.py --dir "$CHECKPOINT_DIR" "$@"
