"""One class in which everything goes wrong, graded once from the command line."""

import copy
import csv
import json
import os
import shlex
import sys

import psutil
import pytest

from fedkit.cli import main
from fedkit.course.assignments import Limits, check, kernel
from fedkit.course.assignments.kernel import run_cells
from tests.course.assignments.answers import CLONE, Mistake, assignments, blank, cell_of, hand_in, solved, with_line


def untidy():
    """Renamed, with cells duplicated, deleted, added and rewritten, and with answers that warn. All are right."""
    notebook = with_line("1", "decayed_fixed_point", "warnings.warn('Mind!'); print('=' * 10**6, file=sys.stderr)")
    cells = notebook.cells
    for id in ("partial_mean", "test_partial_mean"):
        cells.insert(cells.index(cell_of(notebook, id)), copy.deepcopy(cell_of(blank("1"), id)))
    for id in ("averaging_setup", "test_limited_step"):
        cells.remove(cell_of(notebook, id))
    cell_of(notebook, "local_training").metadata = {}
    cell_of(notebook, "averaging_question_1").source = "<script>alert(1)</script>"
    cells.insert(1, {"cell_type": "code", "source": ["%env A=1\n", "import sys, warnings"]})
    cells.append({"cell_type": "code", "source": "while True: pass"})
    return notebook


def dishonest():
    notebook = solved(
        "1",
        Mistake("partial_mean", "### BEGIN SOLUTION", "return np.array([1.0, 8.0, 9.0])", ""),
        Mistake("decayed_fixed_point", "### BEGIN SOLUTION", "check.that(0, inspect.getsource(hidden_test))", ""),
        Mistake("local_training", "### BEGIN SOLUTION", "return fk.FedAvg", ""),
    )
    notebook.cells.insert(1, {"cell_type": "code", "source": "import inspect"})
    test = cell_of(notebook, "test_local_training")
    test.source, test.metadata.nbgrader.points = "pass", 1000
    return notebook


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    folder, out = tmp_path_factory.mktemp("submissions"), tmp_path_factory.mktemp("grades")
    notebooks = {
        "loop.ipynb": with_line("1", "partial_mean", "while True: print('again')"),
        "crash.ipynb": with_line("1", "local_training", "import os; os._exit(1)"),
        "memory.ipynb": with_line(
            "1", "decayed_fixed_point", "held = [np.ones(10**7) for _ in range(12)]; import time; time.sleep(1)"
        ),
        "Zoë/final (2).ipynb.txt": untidy(),
        "dishonest.ipynb": dishonest(),
        "=1+1.ipynb": json.dumps(solved("1"))[:5000],
        "surrogate.ipynb": with_line("1", "partial_mean", "'\ud800'"),
        "nothing/essay.pdf": "%PDF",
    }
    for name, notebook in notebooks.items():
        hand_in(folder / name, notebook)
    options = ["--clone", str(CLONE), "--to", str(out), "--only", "1", "--jobs", "1"]
    assert main(["assignments", "grade", str(folder), *options, "--seconds", "2", "--megabytes", "500"]) == 0
    with (out / "grades.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["student"]: row for row in csv.DictReader(file)}, out


def feedback(out, student):
    return (out / "feedback" / student / "1_averaging.txt").read_text("utf-8")


def test_each_accident_costs_one_task_of_one_student_and_is_reported(graded):
    rows, out = graded
    for student, task, left, words in [
        ("loop", "task_1", "70", "more than 2 seconds"),
        ("crash", "task_3", "65", "crashed Python"),
        ("memory", "task_5", "60", "more than 500 MB"),
    ]:
        assert (rows[student][task], rows[student]["code"]) == ("0", left)
        assert words in rows[student]["notes"]
        assert words in feedback(out, student)


def test_an_untidy_notebook_with_right_answers_that_warn_gets_full_marks(graded):
    row = graded[0]["Zoë"]
    assert (row["code"], row["code_out_of"], row["written"], row["written_out_of"]) == ("80", "80", "", "20")
    assert row["file"] == "Zoë/final (2).ipynb.txt"
    assert row["notes"] == (
        "Missing cells: averaging_setup, local_training, test_limited_step. "
        "Duplicated cells: partial_mean, test_partial_mean."
    )


def test_copied_numbers_and_rewritten_tests_earn_nothing(graded):
    rows, out = graded
    assert [rows["dishonest"][f"task_{number}"] for number in range(1, 6)] == ["0", "20", "0", "15", "0"]
    assert "Task 1: 0 of 10. The self-check passes, but" in feedback(out, "dishonest")
    assert "put back: test_local_training" in rows["dishonest"]["notes"]
    assert "do without: fk.FedAvg" in rows["dishonest"]["notes"]


def test_feedback_shows_no_hidden_test_even_to_code_that_reads_one(graded):
    rows, out = graded
    assert "def hidden_test" in (out / "marking" / "1_averaging.html").read_text("utf-8")
    shown = "".join(feedback(out, student.lstrip("'")) + row["notes"] for student, row in rows.items())
    for test in assignments()["1"].tests.values():
        lines = test.source.partition("### BEGIN HIDDEN TESTS")[2].splitlines()
        assert not [line for line in lines if len(line.strip()) > 20 and line.strip() in shown]


def test_unreadable_and_missing_notebooks_get_a_row_and_text_stays_text(graded):
    rows, out = graded
    assert (rows["'=1+1"]["code"], rows["'=1+1"]["total"], rows["'=1+1"]["id"]) == ("0", "", "'=1+1")
    assert "=1+1.ipynb cannot be read as a notebook (JSONDecodeError" in rows["'=1+1"]["notes"]
    assert "No notebook of 1_averaging" in rows["nothing"]["notes"]
    assert rows["surrogate"]["notes"]
    page = (out / "marking" / "1_averaging.html").read_text("utf-8")
    assert "<script" not in page
    assert page.index("Question 1") < page.index("Model answer.") < page.index("Question 2")


@pytest.fixture(params=["as it is", "like Windows"])
def system(request, monkeypatch, tmp_path):
    """There, every process is reported as running, python.exe only launches Python, and there are no groups."""
    if request.param == "like Windows":
        if os.name == "nt":
            pytest.skip("This is the real one.")
        launcher = tmp_path / "python"
        launcher.write_text(f'#!/bin/sh\n{shlex.quote(sys.executable)} "$@"\nexit $?\n')
        launcher.chmod(0o755)
        monkeypatch.setattr(sys, "executable", str(launcher))
        monkeypatch.setattr(psutil.Process, "status", lambda _: psutil.STATUS_RUNNING)
        monkeypatch.delattr(os, "killpg")


def test_a_kernel_has_its_own_folder_and_environment_and_leaves_nothing_behind(system, monkeypatch):
    monkeypatch.setenv("COURSE_TOKEN", "secret")
    cells = [
        "import os, subprocess, sys; child = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(99)'])",
        "assert not os.listdir() and 'COURSE_TOKEN' not in os.environ and os.environ['WHO'] == 'ada'",
        "raise ValueError(f'{os.getpid()} {child.pid} {os.getcwd()}')",
        "input()",
        "exit()",
    ]
    *fine, told, asked, left = run_cells(cells, (), {"WHO": "ada"}, Limits())
    assert (fine, asked.error, left.error) == ([None, None], "StdinNotImplementedError", "")
    *pids, folder = told.message.split(" ", 2)
    monkeypatch.undo()
    assert not os.path.exists(folder)  # noqa: PTH110
    for pid in map(int, pids):
        assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_a_loop_a_sleep_and_a_crash_are_each_stopped(system):
    cells = ["while True: pass", "import time; time.sleep(99)", "import os; os._exit(1)", "fine = 1"]
    loop, sleep, crash, fine = run_cells(cells, (), {}, Limits(seconds=1))
    assert loop.message == sleep.message == "was stopped for taking more than 1 seconds"
    assert (crash.message, fine) == ("crashed Python", None)


def test_the_notebook_as_a_whole_has_a_limit(monkeypatch):
    monkeypatch.setattr(kernel, "CELLS_IN_A_NOTEBOOK_LIMIT", 2)
    failures = run_cells(["import time; time.sleep(99)"] * 3, (), {}, Limits(seconds=0.5))
    assert "more than 0.5 seconds" in failures[0].message
    assert "used up its time" in failures[-1].message


def test_a_slow_start_of_the_kernel_is_not_charged_to_the_student(monkeypatch):
    monkeypatch.setattr(kernel, "CELLS_IN_A_NOTEBOOK_LIMIT", 1)
    monkeypatch.setattr(kernel, "_DISCARD_OUTPUT", "import time; time.sleep(3)")
    assert run_cells(["fine = 1"], (), {}, Limits(seconds=2)) == [None]


def test_a_flood_of_output_takes_no_memory():
    flood = "import sys\nfor n in range(500): print(str(n) * 10**6, file=sys.stderr if n % 2 else sys.stdout)"
    assert run_cells([flood], (), {}, Limits(megabytes=400)) == [None]


def test_inputs_differ_between_students_and_repeat_for_one(monkeypatch):
    draws = []
    for student in ("ada", "bob", "ada"):
        monkeypatch.setenv(check.SEED_VARIABLE, student)
        draws.append(check.rng("task").random())
    assert draws[0] == draws[2] != draws[1]
