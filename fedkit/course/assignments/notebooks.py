"""A student's notebook as plain data, and which of its cells answer which question."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from fedkit.course.assignments.sources import Assignment
from fedkit.errors import check_choice

type Stored = dict[str, Any]
"""A part of a notebook's JSON, which may be damaged."""

_SHOWN_TYPES = ("image/png", "image/jpeg", "image/gif", "image/svg+xml", "text/html", "text/markdown", "text/latex")
_MOST_OUTPUT, _MOST_TEXT = 5_000_000, 10_000
_PROMPT_CHARACTERS = 30


class Output(NamedTuple):
    type: str
    content: str
    name: str = ""
    """Of a picture that was pasted into a Markdown cell."""


class Cell(NamedTuple):
    id: str
    """nbgrader's id, or "" for a cell without one."""
    kind: str
    source: str
    outputs: tuple[Output, ...] = ()


class Parts(NamedTuple):
    """What a marker reads."""

    answers: list[list[Cell]]
    """For each question, what the student wrote from there to the next, in cells of any kind."""
    experiment: list[Cell]
    elsewhere: list[Cell]
    """Other cells of the student's own, which may hold an answer too."""
    code: list[Cell]


@dataclass
class Notebook:
    file: str
    cells: list[Cell]
    late: bool | None = None
    number: int = 0
    """Higher for one that was handed in later, if that is known."""

    def own_cells(self, assignment: Assignment) -> list[Cell]:
        """Those that the student wrote or changed."""
        given = {"", *(cell.source.strip() for cell in assignment.released.cells)}
        return [cell for cell in self.cells if cell.source.strip() not in given]

    def parts(self, assignment: Assignment) -> Parts:
        parts = Parts([[] for _ in assignment.questions], [], [], [])
        own, current = set(self.own_cells(assignment)), parts.elsewhere
        for cell in self.cells:
            for answer, (id, prompt) in zip(parts.answers, assignment.prompts.items(), strict=True):
                if cell.id == id or (prompt and cell.source.startswith(prompt[:_PROMPT_CHARACTERS])):
                    current = answer
            if cell.id in assignment.cells and cell.id not in assignment.questions:
                parts.code.extend([cell] if cell in own else [])
            elif cell in own:
                current.append(cell)
            elif cell.outputs and not cell.id:
                parts.experiment.append(cell)
        return parts

    def other_edition(self, assignment: Assignment) -> str | None:
        """If it was released with other tasks, the words that say which clone has those."""
        ids = {cell.id for cell in self.cells} - {""}
        if ids >= assignment.tests.keys():
            return None
        signs = ids | {cell.source.partition("\n")[0] for cell in self.cells}
        for commit, retired in assignment.earlier_editions.items():
            if signs.intersection(retired):
                return f"a clone at commit {commit}"
        unknown = any(id.startswith("test_") for id in ids - assignment.cells.keys())
        return "the clone that it was released from" if unknown else None


def digest(cells: list[Cell]) -> str:
    """Changes when what the cells say does."""
    return hashlib.sha256(json.dumps([cell.source.strip() for cell in cells]).encode()).hexdigest()[:16]


def read_cells(stored: Stored) -> list[Cell]:
    """The cells of a notebook's JSON. Outputs are kept from the end, where the experiment is, up to a limit."""
    cells, room = [], _MOST_OUTPUT
    for cell in reversed(stored["cells"]):
        check_choice("cell_type", cell["cell_type"], ("code", "markdown", "raw"))
        outputs = []
        try:
            for output in _outputs(cell):
                fits = len(output.content) <= room
                outputs.append(output if fits else Output("text/plain", "(Too large to show.)"))
                if (room := room - 100 - fits * len(output.content)) < 0:
                    break
        except AttributeError, KeyError, TypeError:
            outputs.append(Output("text/plain", "(This output is damaged.)"))
        id = str(cell.get("metadata", {}).get("nbgrader", {}).get("grade_id", ""))
        cells.append(Cell(id, cell["cell_type"], "".join(cell["source"]).replace("\r\n", "\n"), tuple(outputs)))
    return cells[::-1]


def _outputs(cell: Stored) -> Iterator[Output]:
    for name, bundle in (cell.get("attachments") or {}).items():
        yield _richest(bundle)._replace(name=name)
    for output in cell.get("outputs", ()):
        text = f"{output['ename']}: {output['evalue']}" if "ename" in output else output.get("text", "")
        yield _richest(output.get("data") or {"text/plain": text})


def _richest(bundle: Stored) -> Output:
    if kind := next((kind for kind in _SHOWN_TYPES if kind in bundle), None):
        return Output(kind, "".join(bundle[kind]))
    text = "".join(bundle.get("text/plain", ""))
    return Output("text/plain", text[:_MOST_TEXT] + " […]" * (len(text) > _MOST_TEXT))
