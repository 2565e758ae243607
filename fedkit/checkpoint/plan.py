"""What a restore or a repair would do, as plain data."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Literal

from fedkit.checkpoint.display import Report, Row, tally
from fedkit.checkpoint.graph import Graph, LiveObject

Status = Literal[
    "loaded",
    "misplaced",
    "ambiguous",
    "shape mismatch",
    "dtype mismatch",
    "lost to tying",
    "never saved",
    "untouched",
    "deferred",
    "unused",
]


@dataclass(slots=True)
class Outcome:
    """The fate of a live variable, of a saved value, or of a pair of them."""

    status: Status
    path: str
    """The live node's path or, if there is none, the saved node's."""
    saved: int | None
    """A node id in `Plan.saved`."""
    live: int | None
    """A node id in `Plan.live`."""
    reason: str
    fix: str = ""
    """The likely cure, if there is one to suggest."""
    blocks: bool = False
    """Whether `restore` or `repair` refuses because of this."""
    evidence: str = ""
    """What shows that the two belong together: "rename", "name", "path", "order", "shape" or "weight"."""


@dataclass(repr=False)
class Plan(Report):
    """The outcome for every live variable and every saved value. Python state and tables count as variables."""

    saved: Graph
    live: Graph
    pairs: dict[int, int]
    """The live node that each saved node meets, containers included, in the order that the restore visits them.
    A repair's has only the values."""
    outcomes: list[Outcome]
    advice: str = ""
    """If there are problems, the call that would work."""
    is_repair: bool = False

    columns = ("path", "outcome", "why")

    @property
    def loaded(self) -> list[LiveObject]:
        """The live variables that get a saved value, be it the right one or a "misplaced" one."""
        return self._variables(loaded=True)

    @property
    def untouched(self) -> list[LiveObject]:
        """All the other live variables, whatever the reason."""
        return self._variables(loaded=False)

    @property
    def problems(self) -> list[Outcome]:
        """The outcomes that make `restore` or `repair` refuse."""
        return [outcome for outcome in self.outcomes if outcome.blocks]

    @property
    def ok(self) -> bool:
        """Whether `restore` or `repair` would go ahead."""
        return not self.problems

    def _variables(self, loaded: bool) -> list[LiveObject]:
        return [
            self.live.objects[outcome.live]
            for outcome in self.outcomes
            if outcome.live is not None and (outcome.status in ("loaded", "misplaced")) == loaded
        ]

    def headline(self) -> str:
        counts = tally(outcome.status for outcome in self.outcomes)
        return f"{self.saved.source} {'fits' if self.ok else 'does not fit'}: {counts}"

    def rows(self, everything: bool = False) -> Iterator[Row]:
        """Problems first. What a restore simply loads appears only with `everything`."""
        for outcome in sorted(self.outcomes, key=lambda outcome: not outcome.blocks):
            if everything or self.is_repair or outcome.status != "loaded" or outcome.fix:
                yield (outcome.path or "(root)", outcome.status, f"{outcome.reason} {outcome.fix}".strip())

    def to_dict(self) -> dict[str, object]:
        return {
            "ok": self.ok,
            "advice": self.advice,
            "saved": self.saved.to_dict(),
            "live": self.live.to_dict(),
            "pairs": list(self.pairs.items()),
            "outcomes": [asdict(outcome) for outcome in self.outcomes],
        }
