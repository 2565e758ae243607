"""`fedkit lab`: copy out the lessons and open them."""

import argparse
import os
import signal
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from fedkit._disk.files import folder_path, write_atomically
from fedkit.errors import SettingError

_PACKAGE = Path(__file__).resolve().parent.parent


def add_commands(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser("lab", help="copy the lessons to a folder and open them in JupyterLab")
    parser.add_argument("folder", nargs="?", default="fedkit-lessons", help="default: %(default)s")
    parser.add_argument("--root", metavar="FOLDER", help="show this folder, which holds the lessons' folder")
    parser.add_argument("--copy-only", action="store_true", help="do not start JupyterLab")
    parser.add_argument("--port", type=int, help="where JupyterLab listens")
    parser.add_argument("--no-browser", action="store_true", help="print JupyterLab's address instead of opening it")
    parser.add_argument("--allow-root", action="store_true", help="let JupyterLab run as root, as in a container")
    parser.set_defaults(run=_lab)


def lessons() -> list[Path]:
    """The notebooks in the wheel or, in a checkout, beside the package."""
    folder = _PACKAGE / "lessons" if (_PACKAGE / "lessons").is_dir() else _PACKAGE.parent / "notebooks"
    return sorted(folder.glob("*.ipynb"))


def _lab(options: argparse.Namespace) -> int:
    folder = folder_path(options.folder)
    root = folder_path(options.root or folder)
    if not folder.is_relative_to(root):
        raise SettingError(f"--root must be a folder that holds {folder}, found {root}.")
    missing = [lesson for lesson in lessons() if not (folder / lesson.name).exists()]
    for lesson in missing:
        write_atomically(folder / lesson.name, lesson.read_bytes())
    print(f"Copied {len(missing)} notebooks to {folder}, and left {len(lessons()) - len(missing)} as they were.")
    if options.copy_only:
        _trust(missing)
        return 0
    start = (folder / lessons()[0].name).relative_to(root)
    flags = [f"--LabApp.default_url=/lab/tree/{quote(start.as_posix())}"]
    flags += [f"--port={options.port}"] if options.port is not None else []
    flags += ["--no-browser"] if options.no_browser else []
    flags += ["--allow-root"] if options.allow_root else []
    server = _serve(root, flags)
    _trust(lessons())  # This takes seconds, but JupyterLab needs longer to start.
    return server.wait()


def _trust(paths: list[Path]) -> None:
    """Vouch for notebooks with exactly this content. Otherwise one saved half run would reopen with still pictures."""
    if not paths:
        return
    import nbformat
    from nbformat.sign import NotebookNotary

    with suppress(OSError), NotebookNotary() as notary:
        for path in paths:
            notary.sign(nbformat.read(path, as_version=4))


def _serve(root: Path, flags: list[str]) -> subprocess.Popen[bytes]:
    """Start JupyterLab as if the environment were activated, so that notebooks and terminals find its programs."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    if os.name == "posix" and not sys.stdout.isatty():
        # Jupyter would give its terminals a login shell, whose profile may set PATH anew.
        flags = [*flags, f"--ServerApp.terminado_settings=shell_command={os.environ.get('SHELL') or 'sh'}"]
    server = subprocess.Popen([sys.executable, "-m", "jupyterlab", *flags], cwd=root, env=os.environ | {"PATH": path})
    # Ctrl-C reaches JupyterLab too, which asks before it stops.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: server.terminate())
    return server
