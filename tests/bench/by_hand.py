"""The alternatives: a shell Prolog and Epilog, and plain NFS. They get an open ssh connection and the same mkfs."""

from contextlib import contextmanager

from driver import together

SSH = "ssh -F /run/bench-ssh/config"
VOLUME, DIRECTORY = "sckpt-fast/by-hand", "/mnt/by-hand"
ADDRESSES = ("192.0.2.11", "198.51.100.11")
HOST = "nqn.2014-08.org.nvmexpress:uuid:0b5e7c1a-0000-4000-8000-000000000001"
EXPORT = "nqn.2014-08.org.example:by-hand"

_SSH_CONFIG = """
IdentityFile /run/bench-ssh/key
StrictHostKeyChecking no
UserKnownHostsFile /dev/null
LogLevel ERROR
Ciphers aes128-gcm@openssh.com
ControlMaster auto
ControlPath /run/bench-ssh/%h
ControlPersist yes
"""
_ON_STORE = f"""set -e; cd /sys/kernel/config/nvmet; ours=subsystems/{EXPORT}
case $1 in
prepare)
    mkdir hosts/{HOST}; echo "$2" > hosts/{HOST}/dhchap_key
    for address in {" ".join(ADDRESSES)}; do
        port=ports/${{address%%.*}}; mkdir $port; echo tcp > $port/addr_trtype; echo ipv4 > $port/addr_adrfam
        echo $address > $port/addr_traddr; echo 4430 > $port/addr_trsvcid
    done;;
make)
    lvcreate -qq -T -V 1T -Wn -n by-hand sckpt-fast/pool 2>/dev/null; mkfs.xfs -qK -l size=64m /dev/{VOLUME}
    mkdir -p $ours/namespaces/1; echo -n /dev/{VOLUME} > $ours/namespaces/1/device_path
    echo ${{2}} > $ours/namespaces/1/device_uuid; echo 1 > $ours/namespaces/1/enable
    ln -s $PWD/hosts/{HOST} $ours/allowed_hosts/
    ln -s $PWD/$ours ports/192/subsystems/; ln -s $PWD/$ours ports/198/subsystems/;;
remove)
    rm ports/19[28]/subsystems/* $ours/allowed_hosts/*; echo 0 > $ours/namespaces/1/enable
    rmdir $ours/namespaces/1 $ours; lvremove -qqy {VOLUME};;
forget)
    rmdir ports/19[28] hosts/{HOST};;
esac
"""
UUID = "0b5e7c1a-0000-4000-8000-000000000002"
MAKE = f"{SSH} store1 bash /run/by-hand make {UUID}"
CONNECT = (
    f"for address in {' '.join(ADDRESSES)}; do "
    f'nvme connect -t tcp -a $address -s 4430 -n {EXPORT} -q {HOST} -I {HOST[-36:]} -S "$(< /run/by-hand-key)" & done; wait'
)
MOUNT = (
    f"until found=$(grep -ls {UUID} /sys/class/nvme-subsystem/*/nvme*n*/uuid) && found=${{found%/uuid}} && "
    "[ -e /dev/${found##*/} ]; do :; done; echo round-robin > ${found%/*}/iopolicy; "
    f"mount -m -o nosuid,nodev,noatime,discard /dev/${{found##*/}} {DIRECTORY} && chown user1: {DIRECTORY}"
)
DETACH = f"umount {DIRECTORY} && nvme disconnect -n {EXPORT}"
REMOVE = f"{SSH} store1 bash /run/by-hand remove"
SNAPSHOT = (
    f"sync -f {DIRECTORY} && fsfreeze -f {DIRECTORY} && "
    f"{SSH} store1 'lvcreate -qq -s -n by-hand-$RANDOM$RANDOM {VOLUME} 2>/dev/null' && fsfreeze -u {DIRECTORY}"
)


@contextmanager
def ssh(cluster, client, server, name=None):
    """Root on `client` reaches root on `server`, by this name or address."""
    script = "mkdir /run/bench-ssh; cd /run/bench-ssh; cat > config; ssh-keygen -q -t ed25519 -N '' -f key; cat key.pub"
    key = cluster.sh(client, script, input=_SSH_CONFIG.encode())
    script = """set -e; mkdir -p /run/sshd ~/.ssh; cat > ~/.ssh/authorized_keys; rm -f /tmp/host-key*
        ssh-keygen -q -t ed25519 -N '' -f /tmp/host-key; /usr/sbin/sshd -h /tmp/host-key -o UsePAM=no -o PidFile=/run/bench-sshd"""
    try:
        cluster.sh(server, script, input=key.encode())
        cluster.sh(client, f"{SSH} {name or server} true >/dev/null 2>&1 </dev/null")
        yield
    finally:
        cluster.run(client, f"{SSH} -O exit {name or server}; rm -r /run/bench-ssh")
        cluster.run(server, "kill $(cat /run/bench-sshd); rm ~/.ssh/authorized_keys")


@contextmanager
def scripts(cluster):
    """n1 can then run the commands above."""
    key = cluster.sh("n1", "modprobe nvme-tcp; nvme gen-dhchap-key | tee /run/by-hand-key").strip()
    cluster.sh("store1", f"cat > /run/by-hand; bash /run/by-hand prepare {key}", input=_ON_STORE.encode())
    try:
        with ssh(cluster, "n1", "store1"):
            yield
    finally:
        cluster.run("n1", f"umount {DIRECTORY}; nvme disconnect -n {EXPORT}")
        cluster.run(
            "store1", "bash /run/by-hand remove; bash /run/by-hand forget; lvremove -qqy -S 'lv_name=~^by-hand'"
        )


@contextmanager
def volume(cluster):
    """Mounted on n1, at `DIRECTORY`."""
    with scripts(cluster):
        cluster.sh("n1", f"set -e; {MAKE}; {CONNECT}; {MOUNT}")
        yield


@contextmanager
def nfs(cluster, server, nodes):
    """On /mnt/nfs of the nodes, from XFS on a thin volume."""
    pool, address = ("fast", "192.0.2.11") if server == "store1" else ("safe", "192.0.2.12")
    try:
        cluster.sh(
            server,
            f"""set -e; lvcreate -qq -T -V 1T -n plain sckpt-{pool}/pool; mkfs.xfs -qK -l size=64m /dev/sckpt-{pool}/plain
            mount -m /dev/sckpt-{pool}/plain /srv/plain; chmod 777 /srv/plain
            systemctl unmask nfs-server; systemctl start nfs-server; echo Y > /proc/fs/nfsd/v4_end_grace
            exportfs -i -o rw,sync,no_root_squash,no_subtree_check 192.0.2.0/24:/srv/plain""",
        )
        together(lambda node: cluster.sh(node, f"mount -m -t nfs4 {address}:/srv/plain /mnt/nfs"), nodes)
        yield
    finally:
        together(lambda node: cluster.run(node, "umount /mnt/nfs"), nodes)
        stop = "systemctl stop nfs-server nfs-mountd; systemctl mask nfs-server"
        cluster.run(server, f"{stop}; umount /srv/plain; lvremove -qqy sckpt-{pool}/plain")
