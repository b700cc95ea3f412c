#!/bin/bash
# job.sh DESK BASE HOW [RANK]: writes a new state at each turn, and keeps its own record of that.
# DESK is in the shared home. HOW is `save`, `wait`, `once`, or `settle` for a job that never calls save.
desk=$1 base=$2 how=$3 rank=${4:-0} run=${SLURM_RESTART_COUNT:-0}
me=$desk/$SLURM_JOB_ID
exec 9<> <(:)
pause() { read -rt "$1" -u 9; true; }
note() { echo "$(< "$desk/turn") $run $*" >> "$me.log"; }
source "$desk/look.sh"
found() { echo "$(stat -c mode:%a .) $(sed 's/^/volume:/' "/sys/dev/block/$(mountpoint -d .)/uuid" 2>/dev/null) $(look)"; }
write() { for part in a b; do printf '%s %0200000d %s\n' "$1" 0 "$1" > "$rank$part" || exit; done; }
cd "$CHECKPOINT_DIR" || exit

if ((rank)); then
    found > "$me.$run.new" && mv "$me.$run.new" "$me.$run.found"
    for ((state = base + 1000 * run + 1; ; state++)); do
        until [ -e "$me.$state" ]; do [ -e "$me.over" ] && exit; pause 0.5; done
        write $state; : > "$me.$state.written"
    done
fi

await_other() { until [ -e "$1" ]; do kill -0 "$other" || exit; pause 0.5; done; }
own=$(found)
if ((SLURM_JOB_NUM_NODES > 1)); then
    srun --nodes=1 --ntasks=1 --relative=1 bash "$desk/job.sh" "$desk" "$base" "$how" 1 < /dev/null & other=$!
    await_other "$me.$run.found"; own+=" $(< "$me.$run.found")"
fi
note start "$own"
for ((state = base + 1000 * run + 1; ; state++)); do
    turn=$(< "$desk/turn")
    note write $state
    write $state
    [ "$other" ] && { : > "$me.$state"; await_other "$me.$state.written"; }
    if [ "$how" = wait ] && ref=$(sckpt save --wait); then
        note save $state "$ref" copied
    elif [ "$how" != settle ]; then
        until ref=$(sckpt save); do pause 3; done
        note save $state "$ref"
    fi
    note done "$turn"
    [ "$how" = once ] && exit
    while [ "$(< "$desk/turn")" = "$turn" ]; do [ -e "$desk/end" ] && { : > "$me.over"; wait; exit; }; pause 0.5; done
done
