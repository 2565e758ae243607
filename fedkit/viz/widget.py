"""What every widget shares: its script and style, an output that outlasts the kernel, and export."""

import base64
import gzip
import io
import json
import re
import sys
import uuid
from pathlib import Path
from typing import ClassVar

import anywidget
import traitlets
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

from fedkit._disk.files import StrPath
from fedkit._html import render, render_for_notebook, save

type Bundle = dict[str, object]
"""A cell's output, or its metadata, by MIME type."""

STATIC = Path(__file__).parent / "static"
_IMPORT = re.compile(r'^import \{[^}]*\} from "(\.[^"]+)";\n', re.MULTILINE)


class Widget(anywidget.AnyWidget):
    """A subclass names its `script`, tags traits with `sync=True`, and defines `figure` and `__repr__`."""

    script: ClassVar[Path]
    """A JavaScript module whose default export is `hosted(render)`. Each module's style is the .css of its name."""
    needs_kernel: ClassVar[bool] = True

    _link = traitlets.Dict().tag(sync=True)

    def __init__(self, **traits: object) -> None:
        modules = _with_imports(self.script)
        self._esm = "\n".join(_IMPORT.sub("", path.read_text("utf-8")) for path in modules)
        styles = (path.with_suffix(".css") for path in modules)
        self._styles = [path.read_text("utf-8") for path in styles if path.exists()]
        self._css = "\n".join(self._styles)
        link = {"id": uuid.uuid4().hex, "needed": self.needs_kernel}
        super().__init__(model_id=link["id"], _link=link, **traits)

    def figure(self) -> Figure:
        """A still picture of the widget, as a Matplotlib figure."""
        raise NotImplementedError

    def _repr_mimebundle_(self, **options: object) -> tuple[Bundle, Bundle]:
        """HTML that holds the whole widget, and its picture for wherever scripts do not run.

        The usual output of a widget only points into the kernel, and reads "model not found" once that has gone.
        """
        data, metadata = super()._repr_mimebundle_() or ({}, {})
        picture = self._still()
        if hasattr(sys.modules["__main__"], "__vsc_ipynb_file__"):  # VS Code links only the usual output to a kernel.
            return data | {"image/png": picture}, metadata
        packed = self._packed(_link=self._link)
        html = render_for_notebook("viz/static/output.html", title=self._title(), picture=picture, packed=packed)
        return {"text/plain": repr(self), "text/html": html, "image/png": picture}, {}

    def _title(self) -> str:
        return repr(self).strip("<>")

    def _still(self) -> str:
        figure = self.figure()
        for text in figure.findobj(Text):
            text.set_parse_math(False)  # A dollar sign in a user's label is text, not the start of a formula.
        return png(figure)

    def _shown_state(self) -> dict[str, object]:
        return {name: value for name, value in self.get_state().items() if not name.startswith(("_", "layout"))}

    def _packed(self, **more_state: object) -> str:
        """The script, the styles and the state, as output.html unpacks them."""
        whole = {"script": self._esm, "styles": self._styles, "state": self._shown_state() | more_state}
        text = json.dumps(whole, separators=(",", ":"), allow_nan=False)
        return base64.b64encode(gzip.compress(text.encode(), compresslevel=6)).decode()


class View(Widget):
    """A widget that also works as a page of its own."""

    needs_kernel = False

    def to_html(self) -> str:
        """One page that holds the script, the style and the data, and loads nothing else."""
        return render("viz/static/page.html", title=self._title(), picture="", packed=self._packed(**self._for_page()))

    def save(self, path: StrPath) -> None:
        """Write `to_html()` to a file, for slides or a course page. Missing folders are made."""
        save(self.to_html(), path)

    def _for_page(self) -> dict[str, object]:
        """What a page must hold because it has no kernel to ask."""
        return {}


def png(figure: Figure) -> str:
    """In base 64. A palette makes it a third of the size, and it is stored in every notebook that shows the widget."""
    full, small = io.BytesIO(), io.BytesIO()
    figure.savefig(full, format="png", dpi=90, facecolor="white", bbox_inches="tight")
    Image.open(full).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(small, "png")
    return base64.b64encode(small.getvalue()).decode()


def _with_imports(script: Path) -> list[Path]:
    """A module after the files that it imports: a widget reaches the browser as one string."""
    names = _IMPORT.findall(script.read_text("utf-8"))
    imported = [path for name in names for path in _with_imports(script.parent / name)]
    return list(dict.fromkeys([*imported, script.resolve()]))
