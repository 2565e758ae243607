"""A progress bar that a saved notebook can show. tqdm's own is a widget, which needs its kernel."""

import io
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from IPython.display import DisplayHandle
    from tqdm import tqdm


def progress_bar(**options: object) -> tqdm:
    """A tqdm bar, on stderr or in a notebook's cell."""
    from tqdm import tqdm

    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if hasattr(shell, "kernel"):
        options |= {"file": _OutputLine(), "ascii": False, "ncols": 72, "position": 0, "mininterval": 0.25}
    return tqdm(**options)


class _OutputLine(io.TextIOBase):
    """An output that shows the last line written to it. A blank line takes no room."""

    _handle: DisplayHandle | None = None

    def write(self, text: str) -> int:
        from IPython.display import display

        if line := text.strip("\r\n"):
            shown = {"text/plain": line} if line.strip() else {}
            if self._handle is None:
                self._handle = display(shown, raw=True, display_id=True)
            else:
                self._handle.update(shown, raw=True)
        return len(text)
