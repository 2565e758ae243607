import os
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

# Before any test imports TensorFlow, so that it starts as it does for users.
import fedkit.course

plt.switch_backend("agg")  # On a laptop, `plt.show()` would open a window and wait.

# xdist keeps every core busy already, and each further training thread or sweep worker would compile its own loop.
# Kernels and other processes inherit this. Tests of threads and workers ask for their own number.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("LOKY_MAX_CPU_COUNT", "1")
    # Cutting a program up, to compile it on many cores, is more work in all.
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_parallel_codegen_split_count=1")

# Tracing makes millions of objects, and each full collection would also visit all that has been imported.
STARTUP = Path(__file__).parent / "startup"
runpy.run_path(str(STARTUP / "sitecustomize.py"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(STARTUP), os.environ.get("PYTHONPATH")]))

SLOWEST = ("tests/tasks/", "tests/browser/", "tests/course/", "notebooks/", "tests/test_docs.py")


def pytest_collection_modifyitems(items):
    """The slowest modules go first, so that no worker is left with one at the end."""
    items.sort(key=lambda item: not item.nodeid.startswith(SLOWEST))


@pytest.fixture(autouse=True)
def no_trace_of_other_tests(monkeypatch):
    """Lessons and pages of the manual run in this process. They leave figures open and change settings."""
    monkeypatch.setattr(fedkit.course, "quiet_tensorflow", lambda: None)
    plt.close("all")
    with plt.rc_context():
        yield
