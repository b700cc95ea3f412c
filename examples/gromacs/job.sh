#!/bin/bash
#SBATCH --checkpoint-pool=fast
# sbatch job.sh [STEPS [MINUTES_BETWEEN_CHECKPOINTS]]
set -e
steps=${1:-5000000} minutes=${2:-1}

if [ ! -e topol.tpr ]; then
    gmx -quiet genconf -f argon.gro -nbox 6 6 6 -o conf.gro
    { cat md.mdp; echo "nsteps = $steps"; } > grompp.mdp
    gmx -quiet grompp
fi

# state.cpt holds checksums of the log, the energies and the trajectory, so they all go on the volume.
cd "$CHECKPOINT_DIR"
saved_step() { gmx -quiet dump -cp state.cpt 2>/dev/null | awk '$1 == "step" { print $3 }'; }

step=$(saved_step)
echo "starting from step ${step:-0}"
gmx -quiet mdrun -s "$SLURM_SUBMIT_DIR/topol.tpr" -cpi state.cpt -cpt "$minutes" -c final.g96 -nt 1 -reprod
echo "finished at step $(saved_step), result $(sha256sum < final.g96 | head -c 16)"
