"""How graphs, diffs and plans show themselves: a headline over a table, as text or in a notebook."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from fedkit._html import render_for_notebook

type Row = tuple[str, ...]
_WIDEST_PADDING = 80


class Report(ABC):
    """Something with a headline and rows."""

    columns: Row
    advice = ""
    """What to do next, or what to know, if anything. It is shown last."""

    @abstractmethod
    def headline(self) -> str:
        """The whole in one line."""

    @abstractmethod
    def rows(self, everything: bool = False) -> Iterator[Row]:
        """The rows that matter or, with `everything`, the dull ones too."""

    @abstractmethod
    def to_dict(self) -> dict[str, object]:
        """Plain data, ready for `json.dumps`."""

    def text(self, limit: int | None = None, everything: bool = False) -> str:
        """The headline and up to `limit` rows, aligned."""
        table = self._table(limit, everything)
        widths = [min(max(map(len, column)), _WIDEST_PADDING) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in table]
        return "\n".join([printable(self.headline()), *lines, *map(printable, self.advice.splitlines())])

    def __repr__(self) -> str:
        return self.text(limit=60)

    def _repr_html_(self) -> str:
        headline, table = printable(self.headline()), self._table(limit=200, everything=False)
        return render_for_notebook("checkpoint/report.html", headline=headline, table=table, advice=self.advice)

    def _table(self, limit: int | None, everything: bool) -> list[Row]:
        rest = self.rows(everything)
        rows = [tuple(map(printable, row)) for row in islice(rest, limit)]
        if left_out := sum(1 for _ in rest):
            rows.append((f"... {left_out} more: see .text()", *[""] * (len(self.columns) - 1)))
        return [self.columns, *rows] if rows else []


def printable(text: str) -> str:
    """Spell out control characters, so that a name in a file cannot steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def tally(statuses: Iterable[str]) -> str:
    return ", ".join(f"{number:,} {status}" for status, number in Counter(statuses).most_common()) or "no values"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
