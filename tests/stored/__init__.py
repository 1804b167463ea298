"""Finished workspaces, some for each released version. make.py writes them."""

import tarfile
from pathlib import Path

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))
WITH_EPISODES = sorted(Path(__file__).parent.glob("episodes/*.tar.xz"))
WITH_REWARD = Path(__file__).parent / "reward/0.1.0.tar.xz"


def unpack(folder, archive=ARCHIVES[0]):
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
    return folder
