import gc
import os
import shutil
from itertools import count
from pathlib import Path

import pytest

import warm

gc.set_threshold(200_000)  # as in `tune_process`: imports leave a million lasting objects
os.environ["DVC_NO_ANALYTICS"] = "1"
# The tests are the same on every machine, and Triton reads this when it is imported.
if not os.environ.get("FGRPO_TEST_GPU"):
    os.environ |= {"CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "1"}


@pytest.fixture(scope="session", autouse=True)
def _servers():
    with warm.servers():
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    warm.enabled = not any(map(item.get_closest_marker, ("cold", "vllm", "gpu", "peers")))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"No test may skip in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def reference_data():
    if not (folder := os.environ.get("FGRPO_REFERENCE_DATA")):
        pytest.skip("FGRPO_REFERENCE_DATA is not set; docs/guides/development.md lists its files")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def _start(tmp_path_factory):
    from job_runs import make_start

    return make_start(tmp_path_factory.mktemp("start"))


@pytest.fixture
def lab(_start, tmp_path):
    """Gives new copies of a maze workspace that has its start model."""
    names = count()
    return lambda: shutil.copytree(_start, tmp_path / f"lab{next(names)}")
