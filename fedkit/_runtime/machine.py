"""What this computer offers."""

import os
from pathlib import Path

_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def cores() -> int:
    """The cores that this process may use, which in a container is fewer than it can see."""
    import joblib

    return joblib.cpu_count()


def memory_limit() -> int:
    """The bytes that this process may use: the computer's, its container's or JupyterHub's limit."""
    import psutil

    stated = [path.read_text("utf-8").strip() for path in _CONTAINER_LIMITS if path.exists()]
    stated.append(os.environ.get("MEM_LIMIT", ""))
    return min([psutil.virtual_memory().total, *(int(limit) for limit in stated if limit.isdigit() and int(limit))])


def free_memory() -> int:
    """The bytes that this process could still take."""
    import psutil

    return min(psutil.virtual_memory().available, memory_limit() - psutil.Process().memory_info().rss)
