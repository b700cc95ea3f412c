"""Installing and uninstalling on a cluster that is in use.

Only `head` and `n1` get another slurm.conf, and the jobs run on `n1`.
"""

import pytest
from driver import together, until

CONF = "/etc/slurm/slurm.conf"
LIBRARY = "/usr/local/lib/checkpoint-pool"
HOSTS = ["head", "n1"]
DROP_IN = "/run/systemd/system/slurmd.service.d/configless.conf"

SITE_HOOK = """set -e
mkdir -p /opt/site; : > /opt/site/log; chmod 666 /opt/site/log
cat > /opt/site/hook <<'END'
#!/bin/sh
echo "$SLURM_SCRIPT_CONTEXT $SLURM_JOB_ID" >> /opt/site/log
END
chmod 755 /opt/site /opt/site/hook
"""
CONFIGLESS = f"""set -e
rm {CONF} /etc/slurm/plugstack.conf
mkdir -p $(dirname {DROP_IN})
cat > {DROP_IN} <<'END'
[Unit]
ConditionPathExists=
[Service]
ExecStart=
ExecStart=/usr/sbin/slurmd --systemd --conf-server=head
END
systemctl daemon-reload
"""
# The hooks come back before slurmd names them, and the test's files go only when no daemon does.
RESTORE_N1 = f"""
mv {CONF}.kept {CONF}; rm -f {DROP_IN}
sckpt install node; status=$?
systemctl daemon-reload; systemctl restart slurmd
rm -rf /opt/site /usr/local/true {LIBRARY}/{{chain,stubs}} /run/slurm/conf /var/lib/slurm/slurmd/conf-cache
sync -f /; exit $status
"""
RESTORE_HEAD = f"""
mv {CONF}.kept {CONF}; systemctl restart slurmctld
rm -rf /opt/site {LIBRARY}/chain; sync -f /
"""


@pytest.fixture
def site(cluster):
    together(lambda host: cluster.sh(host, f"cp {CONF} {CONF}.kept"), HOSTS)
    yield cluster
    try:
        cluster.sh("head", RESTORE_HEAD)
    finally:
        cluster.sh("n1", RESTORE_N1)
    cluster.lab.boot(*HOSTS)


def restart_slurm(site):
    site.sh("head", "systemctl restart slurmctld")
    site.sh("n1", "systemctl restart slurmd")
    site.lab.boot(*HOSTS)


def sckpt(site, host, words):
    done = site.run(host, f"sckpt {words}")
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode(), done.stderr.decode()


def completes(site, job):
    """For a job without a pool. Its Epilog has run by then."""
    until(lambda: job.state == "COMPLETED", job.describe)
    assert site.node_states()["n1"].startswith(("idle", "mix", "alloc", "comp"))


def test_install_and_uninstall_beside_a_sites_prolog_while_a_job_runs(site):
    bystander = site.submit("echo began; await go; srun echo ended", "--nodelist=n1", pool=None)
    together(lambda host: site.sh(host, SITE_HOOK), HOSTS)
    without_ours = f"grep -Ev '^(Prolog|Epilog)' {CONF}.kept"
    site.sh(
        "head", f"{{ {without_ours}; cat; }} > {CONF}", input=b"Prolog=/opt/site/hook\nPrologSlurmctld=/opt/site/hook\n"
    )
    lines, _ = sckpt(site, "head", "install controller login --canary")
    assert f"PrologSlurmctld={LIBRARY}/chain/prolog-slurmctld/opt/site/hook\n" in lines
    together(lambda host: site.sh(host, f"{{ {without_ours}; cat; }} > {CONF}", input=lines.encode()), HOSTS)
    bystander.says("began")
    restart_slurm(site)

    assert "All data is kept" in sckpt(site, "n1", "uninstall")[1]
    # slurm.conf names this one, and a node cannot tell whether it will ever run a slurmctld.
    assert site.sh("n1", f"find {LIBRARY} -type f") == f"{LIBRARY}/hooks/epilog-slurmctld\n"
    site.sh("n1", "! systemctl is-active sckpt-agent && test -s /etc/slurm/checkpoint-pool.key")
    # As on a node outside the canary, plugstack.conf names a plugin that is not there.
    site.sh("n1", f"echo optional {LIBRARY}/checkpoint_pool.so > /etc/slurm/plugstack.conf")
    plain = site.submit("true", "--nodelist=n1", pool=None)
    completes(site, plain)

    assert sckpt(site, "n1", "install node")[0] == lines
    assert sckpt(site, "n1", "install node")[1].startswith("nothing to change")
    pooled = site.submit("echo state > file; sckpt save; echo saved; await go", "--nodelist=n1")
    pooled.says("saved")
    refused = site.run("n1", "sckpt uninstall")
    assert refused.returncode == 1 and b"still have volumes on this host" in refused.stderr
    pooled.go()
    pooled.ends()
    assert site.read(f"{pooled.id}@1", "file") == "state\n"
    for host, context in (("head", "prolog_slurmctld"), ("n1", "prolog_slurmd")):
        assert {f"{context} {job.id}" for job in (plain, pooled)} <= {*site.sh(host, "cat /opt/site/log").splitlines()}

    until(lambda: not site.sh("n1", "ls /run/checkpoint-pool/records"), "n1 to release the volume")
    assert "keep /usr/local/true" in sckpt(site, "n1", "uninstall")[1]
    bystander.go()
    completes(site, bystander)
    bystander.says("ended")
    assert bystander.output.count("began") == 1


def test_a_configless_node(site):
    site.sh("head", f"echo SlurmctldParameters=enable_configless >> {CONF}")
    site.sh("n1", CONFIGLESS)
    restart_slurm(site)

    lines, said = sckpt(site, "n1", "install node")
    assert lines == site.sh("head", f"grep -E '^(Prolog|Epilog)' {CONF}")
    assert "slurm.conf has these lines already" in said and "plugstack.conf" not in said
    site.sh("n1", "! test -e /etc/slurm/plugstack.conf && systemctl restart sckpt-agent")

    job = site.submit("srun printenv CHECKPOINT_DIR > file && sckpt save", "--nodelist=n1")
    job.ends()
    assert site.read(f"{job.id}@1", "file").startswith("/run/checkpoint-pool/")
