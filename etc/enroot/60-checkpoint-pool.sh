#!/bin/sh
# An enroot hook, for pyxis: shows a job's checkpoint volume, and the socket for `save`, inside its container.
set -eu

[ -n "${SCKPT_JOB-}" ] && [ -d "${CHECKPOINT_DIR-}" ] || exit 0

echo "/run/checkpoint-pool /run/checkpoint-pool none x-create=dir,rbind,nosuid,nodev" >> "$ENROOT_MOUNTS"
printf '%s\n' "CHECKPOINT_DIR=$CHECKPOINT_DIR" "CHECKPOINT_RESTORED=${CHECKPOINT_RESTORED-}" >> "$ENROOT_ENVIRON"
