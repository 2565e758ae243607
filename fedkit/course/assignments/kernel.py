"""Run a student's cells in a Jupyter kernel of their own, within limits. This guards against accidents only."""

import os
import site
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from queue import Empty
from typing import NamedTuple, cast

import psutil
from jupyter_client.blocking.client import BlockingKernelClient
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import KernelManager
from jupyter_client.provisioning.local_provisioner import LocalProvisioner

from fedkit.errors import AssignmentError, check_number

CELLS_IN_A_NOTEBOOK_LIMIT = 5
_POLL_SECONDS = 0.05
# A kernel that gets less than this share of a core for so long is asleep, and not waiting for its turn.
_LEAST_SHARE, _WINDOW_SECONDS = 0.04, 0.5
_START_SECONDS = 60
# The rest of the instructor's environment may hold tokens.
_INHERITED = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "LANG", "LC_ALL", "SYSTEMROOT")
_FOLDERS = ("HOME", "USERPROFILE", "TMPDIR", "TEMP", "TMP")
_SETTINGS = {"MPLBACKEND": "agg", "OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0", "PIP_NO_INDEX": "1"}
_SETTINGS["PYTHONUSERBASE"] = site.getuserbase()  # Otherwise it would move with the home folder.
# Loading the debugger, which nobody can use here, is a good part of a kernel's start.
_LAUNCH = "import sys; sys.modules['debugpy'] = None; from ipykernel import kernelapp; kernelapp.launch_new_instance()"
_DISCARD_OUTPUT = """
import io, os, sys
class Sink(io.TextIOWrapper):
    def __setattr__(self, name, value):
        "IPython would replace `write` with one that keeps every line in memory."
sys.stdout = sys.stderr = Sink(open(os.devnull, "wb"), "utf-8", "ignore")
del io, os, sys, Sink
"""


@dataclass(frozen=True)
class Limits:
    """What a submission may use.

    Args:
        seconds: For one cell, and five times that for the notebook. Waiting for a busy processor is not counted.
        megabytes: Of memory, for the kernel and the processes that it starts.
    """

    seconds: float = 30
    megabytes: float = 2000

    def __post_init__(self) -> None:
        check_number("seconds", self.seconds, above_low=True)
        check_number("megabytes", self.megabytes, above_low=True)


class Failure(NamedTuple):
    """A cell's error or, if it has no `error`, why it was stopped."""

    error: str
    message: str


def run_cells(
    cells: Sequence[str], once: Collection[int], variables: Mapping[str, str], limits: Limits
) -> list[Failure | None]:
    """Each cell's failure, or None. After a cell that kills its kernel, a new kernel goes on without that cell.

    Args:
        cells: The code.
        once: Positions of the cells that others do not depend on, which a new kernel need not repeat.
        variables: For the kernel's environment.
        limits: When to stop a cell.
    """
    results: dict[int, Failure | None] = {}
    skipped: set[int] = set()
    left = limits.seconds * CELLS_IN_A_NOTEBOOK_LIMIT
    while len(results) < len(cells) and left > 0:
        with _started(variables, limits) as kernel:
            for position, code in enumerate(cells):
                if position in skipped:
                    continue
                if kernel.used.seconds >= left:
                    break
                failure = results[position] = kernel.run(code, limits)
                stopped = failure is not None and not failure.error
                if stopped or position in once:
                    skipped.add(position)
                if stopped:
                    break
            left -= kernel.used.seconds
    unreached = Failure("", "was not run, as the notebook had used up its time")
    return [results.get(position, unreached) for position in range(len(cells))]


class _Meter:
    """The time and memory of a process and all that it starts. On Windows, Python itself is such a child."""

    def __init__(self, pid: int | None) -> None:
        self._process = psutil.Process(pid)
        self.seconds, self.megabytes = 0.0, 0.0
        self._cpu, self._clock = 0.0, time.monotonic()

    def read(self, settle: bool) -> None:
        """Take the memory now, and charge the time if a window is over, or to `settle` what there is of one."""
        cpu, memory = 0.0, 0
        for process in self._family():
            with suppress(psutil.Error):
                cpu += sum(process.cpu_times()[:4])
                memory += process.memory_info().rss
        self.megabytes = memory / 1e6
        used, passed = cpu - self._cpu, time.monotonic() - self._clock
        if settle or passed >= _WINDOW_SECONDS:
            # Its status would not do: Windows and macOS report a sleeping process as running.
            self.seconds += used if used >= _LEAST_SHARE * passed else passed
            self._cpu, self._clock = cpu, self._clock + passed

    def kill_children(self) -> None:
        for process in self._family()[1:]:
            with suppress(psutil.Error):
                process.kill()

    def _family(self) -> list[psutil.Process]:
        try:
            return [self._process, *self._process.children(recursive=True)]
        except psutil.Error:
            return []


@dataclass
class _Kernel:
    manager: KernelManager
    client: BlockingKernelClient
    used: _Meter

    def run(self, code: str, limits: Limits) -> Failure | None:
        """Only the reply is read. Output is never collected, so neither a warning nor a flood can matter."""
        self.client.execute(code, store_history=False, allow_stdin=False, stop_on_error=False)
        deadline, reply = self.used.seconds + limits.seconds, None
        while reply is None:
            with suppress(Empty):
                reply = self.client.get_shell_msg(timeout=_POLL_SECONDS)["content"]
            self.used.read(settle=reply is not None)
            if self.used.megabytes > limits.megabytes:
                return Failure("", f"was stopped for using more than {limits.megabytes:g} MB of memory")
            if reply is None and not self.manager.is_alive():
                return Failure("", "crashed Python")
            if reply is None and self.used.seconds > deadline:
                return Failure("", f"was stopped for taking more than {limits.seconds:g} seconds")
        if any(part.get("source") == "ask_exit" for part in reply.get("payload", ())):
            return Failure("", "made Python exit")
        return None if reply["status"] == "ok" else Failure(reply.get("ename") or "Error", reply.get("evalue", ""))


@contextmanager
def _started(variables: Mapping[str, str], limits: Limits) -> Iterator[_Kernel]:
    with tempfile.TemporaryDirectory(prefix="fedkit-", ignore_cleanup_errors=True) as home:
        (work := Path(home, "work")).mkdir()
        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        environment |= dict.fromkeys(_FOLDERS, home) | _SETTINGS | dict(variables)
        # With no folders to search, the kernel is this very Python. Sockets in the folder need no free port.
        manager = KernelManager(
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
            connection_file=str(Path(home, "kernel.json")),
            **({"transport": "ipc", "ip": str(Path(home, "socket"))} if os.name == "posix" else {}),
        )
        cast(KernelSpec, manager.kernel_spec).argv = [sys.executable, "-c", _LAUNCH, "-f", "{connection_file}"]
        manager.start_kernel(
            cwd=work, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
            extra_arguments=["--HistoryManager.enabled=False", "--InteractiveShell.xmode=Minimal"],
        )  # fmt: skip
        kernel = _Kernel(manager, manager.blocking_client(), _Meter(cast(LocalProvisioner, manager.provisioner).pid))
        try:
            kernel.client.start_channels(iopub=False, stdin=False, hb=False, control=False)
            if failure := kernel.run(_DISCARD_OUTPUT, replace(limits, seconds=_START_SECONDS)):
                raise AssignmentError(f"No submission can be run: an empty kernel {failure.message}.")
            kernel.used.seconds = 0  # Starting Python is not the student's doing.
            yield kernel
        finally:
            kernel.used.kill_children()  # Windows has no process group that would take them along.
            manager.shutdown_kernel(now=True)
            kernel.client.stop_channels()
