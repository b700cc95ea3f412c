"""What a run would change. A dry run prints the same plan that a real run carries out."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

from checkpoint_pool.errors import Failure
from checkpoint_pool.install.files import holds, place
from checkpoint_pool.install.root import Root

Tell = Callable[[str], None]
Act = Callable[[], Awaitable[object] | None]


@dataclass
class Plan:
    root: Root
    steps: list[tuple[str, Act]] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def add(self, what: str, act: Act) -> None:
        self.steps.append((what, act))

    def write(self, path: Path, content: bytes, mode: int = 0o644) -> bool:
        target = self.root.at(path)
        if holds(target, content, mode):
            return False
        self.add(f"{'update' if target.exists() else 'create'} {target}", lambda: place(target, content, mode))
        return True

    def link(self, path: Path, to: Path, replace: bool = False) -> bool:
        """`replace` says that what is there is a link of ours."""
        entry = self.root.entry(path)
        if os.path.lexists(entry) and not (replace and entry.readlink() != to):
            return False

        def make() -> None:
            entry.parent.mkdir(parents=True, exist_ok=True)
            entry.unlink(missing_ok=True)
            entry.symlink_to(to)

        self.add(f"link {entry} to {to}", make)
        return True

    def remove(self, path: Path) -> None:
        if os.path.lexists(entry := self.root.entry(path)):
            self.add(f"remove {entry}", lambda: entry.unlink(missing_ok=True))

    def remove_tree(self, folder: Path, but: set[Path]) -> bool:
        """True if nothing of it stays."""
        if not (entry := self.root.at(folder)).is_dir():
            return True
        emptied = True
        for path in self.root.glob(folder, "*"):
            if path in but:
                emptied = False
            elif self.root.entry(path).is_dir() and not self.root.entry(path).is_symlink():
                emptied &= self.remove_tree(path, but)
            else:
                self.remove(path)
        if emptied:
            self.add(f"remove {entry}/", entry.rmdir)
        return emptied

    async def carry_out(self, tell: Tell, dry_run: bool) -> None:
        os.umask(0o022)
        for what, act in self.steps:
            tell(f"would {what}" if dry_run else what)
            try:
                if not dry_run and (pending := act()):
                    await pending
            except OSError as error:
                raise Failure(f"cannot {what}: {error.strerror}. Mend that, then run this command again") from None
        if not self.steps:
            tell("nothing to change")
        for remark in self.remarks:
            tell(remark)
