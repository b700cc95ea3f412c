"""Places files whole, so that a hook or a plugin is never seen half written."""

from collections.abc import Mapping
from pathlib import Path

from checkpoint_pool.adapters import disk


def holds(path: Path, content: bytes, mode: int) -> bool:
    return path.exists() and path.read_bytes() == content and path.stat().st_mode & 0o777 == mode


def place(path: Path, content: bytes, mode: int = 0o644) -> None:
    if holds(path, content, mode):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    disk.write_whole(path, content, mode)


def filled(template: Path, values: Mapping[str, str]) -> bytes:
    text = template.read_text()
    for name, value in values.items():
        text = text.replace(f"@{name}@", value)
    return text.encode()
