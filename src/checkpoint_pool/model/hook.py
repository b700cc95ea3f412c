"""What a hook's environment says. Slurm sets the SLURM_ variables, but a user can forge any SPANK_ one."""

import re
from collections.abc import Mapping

from checkpoint_pool.errors import Refused
from checkpoint_pool.model import hostlist
from checkpoint_pool.model.series import Claim

_PREFIX = "SPANK_CHECKPOINT_"


class HookEnvironment:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self.options = {
            name.removeprefix(_PREFIX).lower().replace("_", "-"): value
            for name, value in variables.items()
            if name.startswith(_PREFIX)
        }
        job, task = _number(variables, "SLURM_JOB_ID"), variables.get("SLURM_ARRAY_TASK_ID")
        self.claim = Claim(
            token=re.sub(r"[^0-9a-f]", "", self.options.pop("token", ""))[:16],
            job=job,
            label=f"{_number(variables, 'SLURM_ARRAY_JOB_ID')}_{task}" if task else str(job),
            uid=_number(variables, "SLURM_JOB_UID"),
            gid=_number(variables, "SLURM_JOB_GID"),
        )
        self.nodes = hostlist.expand(variables.get("SLURM_JOB_NODELIST", ""))
        self.partition = variables.get("SLURM_JOB_PARTITION", "")
        self.heterogeneous = variables.get("SLURM_HET_JOB_ID", "")
        """The id of the whole, if the job is a component."""
        self.account = variables.get("SLURM_JOB_ACCOUNT", "").replace("(null)", "")
        self.restarts = _number(variables, "SLURM_JOB_RESTART_COUNT", "0")
        self.is_repeat = "SCKPT_REPEAT" in variables
        """The hook has asked before, perhaps a service that has been restarted since."""
        self.name = variables.get("SLURM_JOB_NAME", "")
        self.directory = variables.get("SLURM_JOB_WORK_DIR", "/")


def _number(variables: Mapping[str, str], name: str, default: str = "") -> int:
    text = variables.get(name, default)
    if not re.fullmatch(r"[0-9]{1,10}", text):
        raise Refused(f"the hook's ${name} is {text[:40]!r}, which is no number: pass Slurm's environment on to it")
    return int(text)
