"""The marking view. It holds no marks itself: each is stored as it is entered, and each page is read afresh."""

from functools import cache
from pathlib import Path
from typing import TypedDict

import traitlets
from matplotlib.figure import Figure

from fedkit._disk.files import StrPath
from fedkit._html import render
from fedkit.course.assignments import rendering
from fedkit.course.assignments.gradebook import Gradebook
from fedkit.course.assignments.rows import Row
from fedkit.course.assignments.spreadsheets import SheetInUse, numeral
from fedkit.errors import AssignmentError
from fedkit.viz.widget import Widget


class Request(TypedDict, total=False):
    """What the browser sends."""

    key: str
    """Of the row to show."""
    question: int
    enter: dict[str, str]
    """Text to store in that row, by column."""
    seen: dict[str, str]
    """The digests of the answers that the marker had on screen."""
    ticket: int


class Marking(Widget):
    """Mark the written answers in a folder of grades, question by question, with the guide beside each."""

    script = Path(__file__).with_suffix(".js")
    _request = traitlets.Dict().tag(sync=True)
    _reply = traitlets.Dict().tag(sync=True)

    def __init__(self, folder: StrPath = ".") -> None:
        self._book = Gradebook(folder)
        self._assignment = cache(self._book.assignment)
        super().__init__()

    @traitlets.observe("_request")
    def _answer(self, change: traitlets.Bunch) -> None:
        self._reply = self.reply(change.new) | {"ticket": change.new["ticket"]}

    def figure(self) -> Figure:
        """Only a title, so that a saved notebook holds no student's work."""
        figure = Figure((3, 0.4))
        figure.text(0, 0.3, "The marking view")
        return figure

    def __repr__(self) -> str:
        return "<The marking view. Run this cell in JupyterLab.>"

    def reply(self, request: Request) -> dict[str, object]:
        """Store what the browser sends to "enter" for the row with "key", and describe that row's "question"."""
        page: dict[str, object] = {}
        try:
            with self._book.rows() as rows:
                rows = {key: row for key, row in rows.items() if row.questions}
                if not rows:
                    raise AssignmentError(f"There is nothing to mark in {self._book.folder}.")
                if "enter" in request:
                    changes = {column: text.strip() for column, text in request["enter"].items()}
                    rows[request["key"]].enter(changes, request.get("seen"))
                page = self._page(rows, request)
        except SheetInUse:
            page["warning"] = "grades.csv is open elsewhere, and will get these marks once it is closed."
        except (AssignmentError, OSError) as error:
            return {"error": str(error)}
        return page

    def _page(self, rows: dict[str, Row], request: Request) -> dict[str, object]:
        if request.get("key") in rows:
            key = request["key"]
            question = min(request["question"], len(rows[key].questions) - 1)
        else:  # Begin where the marking stopped.
            waiting = [(row.grade.assignment, n, key) for key, row in rows.items() for n in _waiting(row)]
            _, question, key = min(waiting, key=lambda one: one[:2], default=("", 0, next(iter(rows))))
        row, column = rows[key], f"question_{question + 1}"
        peers = {key: _waiting(peer) for key, peer in rows.items() if peer.grade.assignment == row.grade.assignment}
        page = {
            "key": key,
            "question": question,
            "assignment": row.grade.title,
            "assignments": {peer.grade.title: key for key, peer in reversed(rows.items())},
            "marked": [sum(n not in waiting for waiting in peers.values()) for n in range(len(row.questions))],
            "students": [[key, _label(rows[key]), question not in waiting] for key, waiting in peers.items()],
            "mark": numeral(row.marks[column]),
            "outOf": row.out_of[column],
            "comment": row.entered.get(f"comment_{question + 1}", ""),
            "recheck": column in row.to_recheck,
            "scores": {name: numeral(row.marks[name]) for name in ("code", "written", "total")},
        }
        if "enter" in request:
            return page
        grade = self._book.grade_of(row.grade.student.id, row.grade.assignment)
        values = {"assignment": self._assignment(row.grade.assignment), "grade": grade, "question": question}
        html = render("course/assignments/marking.html", **values, show=rendering)
        return page | {"html": html.encode(errors="replace").decode(), "seen": row.grade.digests}


def _waiting(row: Row) -> list[int]:
    marks, stale = row.marks, row.to_recheck
    return [n for n, q in enumerate(row.questions) if q in stale or (marks[q] is None and marks["written"] is None)]


def _label(row: Row) -> str:
    student = row.grade.student
    return student.name + f" ({student.id})" * (student.id != student.name) + ", late" * bool(row.grade.late)
