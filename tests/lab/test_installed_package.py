"""The package works from a wheel and from a git URL, outside any checkout."""

import os
import subprocess
import sys
from pathlib import Path

from checkpoint_pool.lab.product import read_tree

CHECKOUT = Path(__file__).parents[2]


def install(folder, requirement):
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", requirement], check=True)
    return next(folder.glob("lib/*/site-packages/checkpoint_pool"))


def test_the_demo_plays_from_a_wheel(cluster, tmp_path):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, CHECKOUT], check=True)
    package = install(tmp_path / "venv", next(tmp_path.glob("*.whl")))
    assert read_tree(package) == read_tree(CHECKOUT / "src/checkpoint_pool")

    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        [tmp_path / "venv/bin/sckpt", "lab", "demo"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert "in spare with the same bytes" in done.stdout


def test_a_git_url_gives_the_same_files(tmp_path):
    git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, f"--work-tree={CHECKOUT}", "add", "--all"], check=True)
    subprocess.run([*git, "commit", "-qm", "All"], check=True)

    package = install(tmp_path / "venv", f"git+file://{tmp_path}")

    assert read_tree(package) == read_tree(CHECKOUT / "src/checkpoint_pool")
