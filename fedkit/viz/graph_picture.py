"""A still picture of an object graph. One unit across is a character, and one unit down is a row."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from fedkit.analysis import style
from fedkit.viz.graph_data import Drawn, Link

COLORS = {
    "blue": style.BLUE,
    "orange": style.ORANGE,
    "green": style.GREEN,
    "red": style.VERMILION,
    "purple": style.PURPLE,
    "grey": style.GREY,
}
FONT = {"family": "monospace", "fontsize": 9, "verticalalignment": "center", "parse_math": False}
_INCHES = (0.0753, 0.25)
_MOST_ROWS, _MOST_CHILDREN, _DEEPEST, _LONGEST_TEXT = 32, 10, 8, 68
_GAP = 5


class TreePicture:
    """Draws the top of a graph from its root at `x`, rightwards or, with `direction=-1`, leftwards."""

    def __init__(self, axes: Axes, nodes: Sequence[Drawn], root: str, x: float = 0, direction: int = 1) -> None:
        self.axes, self.nodes, self.direction = axes, nodes, direction
        self.rows, self.width = 0, 0.0
        self.ends: dict[int, tuple[float, float]] = {}
        """Where each drawn node's text ends."""
        self._branch(root, 0, "first", x, depth=0)

    def _branch(self, name: str, id: int, role: str, x: float, depth: int) -> float:
        """Draw a node and what hangs from it. Returns its row, which is midway between its children's."""
        node, name = self.nodes[id], _cut(name)
        links = [] if role == "alias" else [link for link in node["links"] if not self.nodes[link[1]]["empty"]]
        if len(links) > _MOST_CHILDREN:  # In a diff, the changes must not be what is left out.
            links.sort(key=lambda link: not self._differs(link))
        edge = x + self.direction * (len(name) + 0.5)
        below, rows = edge + self.direction * _GAP, list[float]()
        for link in links[: _MOST_CHILDREN if depth < _DEEPEST else 0]:
            if self.rows < _MOST_ROWS:
                rows.append(self._branch(*link, below, depth + 1))
        if more := len(links) - len(rows):
            rows.append(self._next_row())
            self._text(below, rows[-1], f"… {more:,} more", color="dimgrey")
        y = (rows[0] + rows[-1]) / 2 if rows else self._next_row()
        for row in rows:
            middle = (edge + below) / 2
            self.axes.plot([edge, middle, middle, below], [y, y, row, row], color="silver", linewidth=1, zorder=0)

        color = COLORS[node.get("tone", "grey") if role != "alias" else "grey"]
        fill = [0.85 + 0.15 * part for part in to_rgba(color)[:3]]
        box = {"boxstyle": "round,pad=0.3", "facecolor": fill, "edgecolor": color}
        self._text(x, y, name, bbox=box | ({"linestyle": "--", "facecolor": "white"} if role == "alias" else {}))
        note = f"= {node['path'] or 'the root'}" if role == "alias" else "" if rows else node.get("note", "")
        end = self._text(edge + self.direction, y, _cut(note), color="dimgrey")
        if role != "alias":
            self.ends[id] = (end, y)
        return y

    def _differs(self, link: Link) -> bool:
        stack = [link]
        while stack:
            _, id, role = stack.pop()
            if role != "alias":
                if self.nodes[id].get("change", "same") != "same":
                    return True
                stack += self.nodes[id]["links"]
        return False

    def _next_row(self) -> int:
        self.rows += 1
        return self.rows

    def _text(self, x: float, y: float, text: str, **options: object) -> float:
        self.axes.text(x, y, text, None, ha="left" if self.direction > 0 else "right", **(FONT | options))
        self.width = max(self.width, x + len(text))
        return x + self.direction * (len(text) + 1)


def blank_axes() -> Axes:
    axes = Figure().add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    return axes


def fitted(axes: Axes, width: float, rows: float) -> Figure:
    """Size the figure so that a character and a row take the room that the font needs. Row -0.5 is for titles."""
    axes.set(xlim=(-2, width + 2), ylim=(rows + 1, -1.5))
    figure = axes.get_figure()
    assert isinstance(figure, Figure)
    figure.set_size_inches((width + 4) * _INCHES[0], (rows + 2.5) * _INCHES[1])
    return figure


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else "…" + text[1 - _LONGEST_TEXT :]
