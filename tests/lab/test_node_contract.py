"""The real NVMe host, mounts and freezer meet the contract that the simulation's adapters meet."""

from pathlib import Path


def test_the_adapters_meet_the_contract(cluster, lab):
    contract = Path(__file__).with_name("node_contract.py").read_bytes()
    done = lab.run("store1", ["python3", "-", "store1"], input=contract)
    assert (done.returncode, done.stdout) == (0, b"the contract holds\n"), done.stderr.decode(errors="replace")
