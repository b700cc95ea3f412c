"""A container sees the job's volume and the agent's socket, with no flag for either."""

import pytest

from . import software

FLAGS = {"plain": "", "cleanenv": "--cleanenv", "containall": "--containall"}
INSIDE = 'cat "$CHECKPOINT_DIR/outside" > "$CHECKPOINT_DIR/$0" && test -S /run/checkpoint-pool/agent.sock'


@pytest.mark.usefixtures("applications")
def test_the_volume_and_the_socket_are_visible_under_apptainer(cluster):
    apptainer = f"{software.PREFIX}/usr/bin/apptainer"
    if cluster.run("n1", f"test -e {apptainer}").returncode:
        pytest.skip("the Debian mirror had no apptainer in unstable when the applications were installed")
    # Apptainer binds the working directory by itself, so the script leaves the volume.
    script = "set -e; echo seen > outside; cd\n"
    for name, flag in FLAGS.items():
        script += f"{apptainer} exec {flag} {software.PREFIX}/busybox sh -c '{INSIDE}' {name}\n"

    job = cluster.submit(script + "sckpt save")

    job.ends(seconds=400)
    assert {name: cluster.read(job.id, name) for name in FLAGS} == dict.fromkeys(FLAGS, "seen\n")
