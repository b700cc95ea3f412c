"""`python3 - JOB COUNT`, on a stopped store: gives its pool `fast` so many copies of that job's first checkpoint.

Each is a real thin snapshot with its tags, manifest and record. Saving them one by one would take an hour.
"""

import re
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

from msgspec.structs import replace

from checkpoint_pool.model import places
from checkpoint_pool.store import tags
from checkpoint_pool.store.catalogue import Catalogue
from checkpoint_pool.store.inspection import MANIFESTS

IN_A_SERIES = 10
job, count = sys.argv[1], int(sys.argv[2])
catalogue, backup = Catalogue(places.CATALOGUE, "store1"), Path("/run/group.txt")
model = catalogue.matching(0, job)[-1]
first = catalogue.checkpoints(model.key)[0]

subprocess.run(["vgcfgbackup", "-qq", "-f", backup, "sckpt-fast"], check=True)
text = backup.read_text()
section = re.search(rf"\n\t\t{first.volumes[0]} \{{.*?\n\t\t\}}\n", text, re.S)[0]
origin, highest = re.search(r"device_id = (\d+)", section)[1], max(map(int, re.findall(r"device_id = (\d+)", text)))
sections = []
with catalogue.together():
    for index in range(count):
        number, thin_id = index % IN_A_SERIES + 1, highest + 1 + index
        if number == 1:
            claim = replace(model.claim, job=900000 + thin_id, label=str(900000 + thin_id))
            run = replace(model.run, job=claim.label)
            series = catalogue.put(replace(model, key=secrets.token_hex(6), claim=claim, run=run, numbered=IN_A_SERIES))
        name = f"job{claim.label}-c{number}-{secrets.token_hex(3)}"
        checkpoint = catalogue.add(replace(first, series=series.key, number=number, volumes=(name,)))
        shutil.copy(MANIFESTS / first.volumes[0], MANIFESTS / name)
        subprocess.run(
            ["dmsetup", "message", "sckpt--fast-pool-tpool", "0", f"create_snap {thin_id} {origin}"], check=True
        )
        labels = ", ".join(f'"{each}"' for each in tags.of_checkpoint(series, checkpoint, 0))
        own = section.replace(first.volumes[0], name).replace(f"device_id = {origin}", f"device_id = {thin_id}")
        own = re.sub(r'\bid = ".*"', f'id = "{secrets.token_hex(16)}"', own)
        sections.append(re.sub(r"tags = \[.*?\]", f"tags = [{labels}]", own, flags=re.S))
    backup.write_text(text.replace(section, section + "".join(sections)))
    subprocess.run(["vgcfgrestore", "-qq", "--force", "--yes", "-f", backup, "sckpt-fast"], check=True)
