"""Notice the files, folders and environment variables that a cell reads, so that its result is kept with their state.

Python's audit events show what `open` and folder listings touch. TensorFlow and h5py open files from C, and nothing
audits a variable, so `sys.monitoring` shows the calls in which those are named.
"""

import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import source_from_cache
from itertools import product
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from fedkit._fingerprint.code import is_installed, is_own
from fedkit.sweeps.sources import Reads, files_named, ignored_variables, state_of, states

type AuditArguments = tuple[Any, ...]
"""Each event has its own: see the audit events table in Python's manual."""

_KINDS = ("file", "folder", "exists", "named")
_AUDITED = {"open", "os.listdir", "os.scandir", "os.mkdir", "os.rename", "os.remove", "os.putenv"}
_AUDITED |= {"sqlite3.connect", "subprocess.Popen", "os.system", "_winapi.CopyFile2"}
_LOOKS = {"exists", "lexists", "isfile", "isdir", "is_file", "is_dir", "getsize"}
_PATH_ARGUMENT = re.compile(r"file|path|source")
# What these read is code, which the fingerprint covers.
_MACHINERY = ("importlib", "_frozen_importlib", "linecache", "zipimport")
_at_work: list[Watch] = []
_lock, _this_thread = threading.RLock(), threading.local()


class Watch:
    """What one sweep has read in this process."""

    def __init__(self, is_cumulative: bool) -> None:
        self.is_cumulative = is_cumulative
        """Whether a cell may use what an earlier one read and left in a cache, and so depends on that too."""
        self._reads: Reads = {}
        self._fresh: set[str] = set()
        self._made: set[Path] = set()
        self._written: set[Path] = set()
        self._home = Path.cwd()

    @contextmanager
    def cell(self, left_something: Callable[[], bool] = lambda: False) -> Iterator[Reads]:
        """Gives a dict that holds the cell's reads once the block has ended."""
        reads: Reads = {}
        with _lock:
            if not _at_work:
                sys.monitoring.set_events(_tool(), sys.monitoring.events.PY_START)
            self._fresh.clear()
            _at_work.append(self)
        try:
            yield reads
        finally:
            with _lock, _unwatched():
                _at_work.remove(self)
                if not _at_work:
                    sys.monitoring.set_events(_tool(), 0)
                reads |= self._reads | states(filter(self._was_written, self._reads))
                self.is_cumulative = self.is_cumulative or self in _at_work or (bool(reads) and left_something())
                if self.is_cumulative:
                    self._reads |= reads
                else:
                    self._reads, self._made, self._written = {}, set(), set()

    def read(self, kind: str, name: str) -> None:
        if kind in _KINDS:
            path = Path(name).resolve()
            if is_installed(str(path)) or path.parts[1:2] in [("proc",), ("sys",)]:
                return
            if self._has_made(path) and f"exists:{name}" not in self._reads:
                return  # The cell reads back its own output.
            name = name if Path.cwd() == self._home else str(path)
        if (source := f"{kind}:{name}") not in self._fresh:
            self._fresh.add(source)
            if self._reads.setdefault(source, state := state_of(source)) != state:
                self._reads[source] = "changed during the sweep"

    def wrote(self, name: str, anew: bool) -> None:
        path = Path(name).resolve()
        self._written |= {path, path.parent}
        if anew:
            self._made.add(path)
            self._reads.pop(f"named:{name}", None)

    def _has_made(self, path: Path) -> bool:
        return bool(self._made) and not self._made.isdisjoint([path, *path.parents])

    def _was_written(self, source: str) -> bool:
        """What a cell changed itself counts as the cell left it."""
        kind, _, name = source.partition(":")
        path = (self._home / name).resolve() if self._written and kind in _KINDS else None
        return path is not None and (path in self._written or self._has_made(path))


@cache
def _tool() -> int:
    """Python cannot remove an audit hook, so a process gets one, when its first kept cell starts."""
    tool = next(tool for tool in (4, 3, 5, 2, 1, 0) if sys.monitoring.get_tool(tool) is None)
    sys.monitoring.use_tool_id(tool, "fedkit")
    sys.monitoring.register_callback(tool, sys.monitoring.events.PY_START, _on_call)
    sys.addaudithook(_on_audit)
    return tool


@contextmanager
def _unwatched() -> Iterator[None]:
    _this_thread.is_busy = True
    try:
        yield
    finally:
        _this_thread.is_busy = False


def _on_audit(event: str, arguments: AuditArguments) -> None:
    if _at_work and event in _AUDITED and not getattr(_this_thread, "is_busy", False):
        with _lock, _unwatched(), suppress(OSError, ValueError):
            is_machinery = _is_machinery(sys._getframe(1))
            for watch in set(_at_work):
                (_note_import if is_machinery else _note_event)(watch, event, arguments)


def _note_import(watch: Watch, event: str, arguments: AuditArguments) -> None:
    if event == "os.putenv":  # TensorFlow sets variables for itself.
        ignored_variables.add(os.fsdecode(arguments[0]))
    elif event == "open" and sys._getframe(2).f_code.co_name == "get_data":
        file = source_from_cache(arguments[0]) if "__pycache__" in arguments[0] else arguments[0]
        if not is_installed(file):  # A module of the user's, which later cells will find imported.
            watch.read("file", file)
            watch.is_cumulative = True


def _note_event(watch: Watch, event: str, arguments: AuditArguments) -> None:
    match event, _names(arguments[0] if arguments[0] is not None else "."):
        case "open", [name]:
            flags = arguments[2]
            is_new = bool(flags & (os.O_TRUNC | os.O_EXCL))
            if not (is_new or flags & os.O_WRONLY):
                watch.read("file", name)
            if flags & (os.O_WRONLY | os.O_RDWR):
                watch.wrote(name, is_new)
        case "os.listdir" | "os.scandir", [name]:
            watch.read("folder", name)
        case "os.mkdir" | "os.remove", [name]:
            watch.wrote(name, anew=not Path(name).exists())
        case "os.rename" | "_winapi.CopyFile2", [name]:
            watch.read("file", name)
            watch.wrote(name, anew=False)
            watch.wrote(os.fsdecode(arguments[1]), anew=True)
        case "sqlite3.connect", [name]:
            for suffix in ("", "-wal"):
                watch.read("file", name.removeprefix("file:").partition("?")[0] + suffix)
        case "subprocess.Popen" | "os.system", _:
            words = _names(arguments[event == "subprocess.Popen"])
            for name in filter(files_named, [*words, *" ".join(words).split()]):
                watch.read("named", name)


def _on_call(code: CodeType, offset: int) -> object:
    frame = sys._getframe(1)
    kind, parameters = _what_it_reads(code, str(frame.f_globals.get("__name__")))
    if not kind:
        return sys.monitoring.DISABLE  # Python will not call again for this function.
    if getattr(_this_thread, "is_busy", False):
        return None
    with _lock, _unwatched(), suppress(OSError, ValueError):
        names = [name for parameter in parameters for name in _names(frame.f_locals.get(parameter))]
        if kind == "named" and str(frame.f_locals.get("mode")).startswith(("w", "x")):
            for watch, name in product(_at_work, names):
                watch.wrote(name, anew=True)
        elif kind == "perhaps":
            kind, names = "named", list(filter(files_named, names))
        elif kind.startswith("variable"):
            names = [name for name in names or [""] if name not in ignored_variables]
        if names and not _is_machinery(frame):
            for watch, name in product(set(_at_work), names):
                watch.read(kind, name)
    return None


def _what_it_reads(code: CodeType, module: str) -> tuple[str, list[str]]:
    """A kind of source, and the parameters that name it. A library's `path` is "perhaps" a file: if there is one."""
    package, parameters = module.partition(".")[0], code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    match package, code.co_qualname:
        case "os", "_Environ.__getitem__":
            return "variable", ["key"]
        case "os", "_Environ.__iter__":
            return "variables", []
        case "genericpath" | "pathlib", _ if code.co_name in _LOOKS:
            return "file" if code.co_name == "getsize" else "exists", [parameters[0]]
        case ("h5py", "File.__init__") | ("tensorflow", "FileIO.__init__"):
            return "named", ["name"]
        case "tensorflow", "list_directory_v2":
            return "folder", ["path"]
        case "tensorflow", "file_exists_v2":
            return "exists", ["path"]
        case "tensorflow", "get_matching_files_v2":
            return "named", ["pattern"]
    paths = [parameter for parameter in parameters if _PATH_ARGUMENT.search(parameter)]
    if not paths or package in sys.stdlib_module_names or package == "fedkit" or module.startswith(_MACHINERY):
        return "", []
    return ("", []) if is_own(module) else ("perhaps", paths)


def _names(given: object) -> list[str]:
    items = given if isinstance(given, list | tuple) else [given]
    return [os.fsdecode(item) for item in items if isinstance(item, str | bytes | os.PathLike)]


def _is_machinery(frame: FrameType | None) -> bool:
    """Whether an import or a traceback is nearer on the stack than the user's own code."""
    while frame and not (module := str(frame.f_globals.get("__name__"))).startswith(_MACHINERY):
        if is_own(module):
            return False
        frame = frame.f_back
    return frame is not None
