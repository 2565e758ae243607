import pytest
from playwright.sync_api import expect


@pytest.fixture
def show(lab):
    def show(arguments):
        return lab.show(f"""
import fedkit as fk
from fedkit.course import Playground, digits_task
if "digits" not in globals():
    digits = digits_task(20), fk.data.digits()
def broken(weights, updates):
    raise KeyError("<i>oops</i>")
playground = Playground(*digits, {arguments})
playground""")

    return show


def button(widget, name):
    return widget.get_by_role("button", name=name)


def test_start_pause_resume_and_reset(lab, show):
    widget = show("seconds=100_000")
    status = widget.locator(".fk-status")
    button(widget, "Start").press("Enter")
    expect(status).to_contain_text("round")
    button(widget, "Pause").press("Enter")
    expect(status).to_contain_text("Paused")
    rounds = "[len(trace.rounds) - 1 for trace in playground.traces.values()]"
    (paused,) = lab.value(rounds)
    lab.page.wait_for_timeout(300)
    assert lab.value(rounds) == [paused]
    expect(status).to_contain_text(f"round {paused}")

    button(widget, "Start").click()
    expect(status).not_to_contain_text(f"round {paused}")
    widget.get_by_label("Stragglers").press("ArrowLeft")
    expect(widget.locator(".fk-curves > div")).to_have_count(2)
    button(widget, "Reset").click()
    expect(widget.locator(".fk-curve")).to_have_count(0)
    expect(status).to_have_text("Choose a setting and press Start.")
    assert lab.value(rounds) == []


def test_controls_change_the_code_and_earlier_curves_stay(lab, show):
    widget = show("seconds=6")
    lab.theme("Dark")
    expect(widget.get_by_label("Buffer")).to_be_disabled()
    button(widget, "Start").click()
    expect(widget.locator(".fk-status")).to_contain_text("Finished")
    widget.get_by_label("Protocol").select_option("Async")
    widget.get_by_label("Strategy").select_option("Median")
    widget.get_by_label("Buffer").press("ArrowLeft")
    widget.get_by_label("Label skew").press("Home")
    button(widget, "Start").click()
    expect(widget.locator(".fk-curves span:not(.fk-swatch)")).to_have_text(
        ["1. Sync FedAvg, 10 at once, α 0.3, σ 1", "2. Async Median, 10 at once, buffer 3, α 100, σ 1"]
    )
    expect(widget.locator(".fk-status")).to_contain_text("Finished")
    expect(widget.locator(".fk-code")).to_contain_text("fk.Async(fk.Median(), concurrency=10, buffer=3)")
    expect(widget.locator(".fk-past .fk-curve")).to_have_count(2)

    widget.get_by_label("Show").select_option("loss")
    losses = lab.value("[t.metrics.query('time <= 6').loss.iloc[-1] for t in playground.traces.values()]")
    expect(widget.locator(".fk-curves b")).to_have_text([f"{loss:#.3g}" for loss in losses])
    widget.get_by_label("Against").select_option("round")
    expect(widget.locator(".fk-chart")).to_contain_text("rounds")


def test_a_students_error_is_shown_in_place_and_can_be_left_behind(lab, show):
    widget = show("seconds=3, strategies={'<u>mine</u>': broken}")
    expect(widget.get_by_label("Strategy")).to_have_value("<u>mine</u>")
    button(widget, "Start").click()
    expect(widget.get_by_role("alert")).to_contain_text("KeyError: '<i>oops</i>'")
    expect(widget.get_by_role("alert")).to_contain_text("in broken")
    assert widget.locator("i, u").count() == 0

    widget.get_by_label("Strategy").select_option("FedAvg")
    button(widget, "Start").click()
    expect(widget.locator(".fk-status")).to_contain_text("Finished")
    expect(widget.get_by_role("alert")).to_be_hidden()


def test_start_trains_the_edited_strategy_and_the_copied_code_draws_its_curve(lab, show):
    rule = "def mine(weights, updates):\n    return weights + {} * updates[0].delta"
    lab.run(1, rule.format(1))
    with lab.on_a_projector():
        widget = show("seconds=6, strategies=[mine]")
        button(widget, "Start").click()
        expect(widget.locator(".fk-status")).to_contain_text("Finished")
        lab.run(1, rule.format(0))
        button(widget, "Start").click()
        expect(widget.locator(".fk-curves > div")).to_have_count(2)
        expect(widget.locator(".fk-status")).to_contain_text("Finished")
        assert lab.shows_at_once(widget, ".fk-controls", ".fk-primary", ".fk-chart", ".fk-curves")
    assert lab.value("[trace.metrics.loss.nunique() > 1 for trace in playground.traces.values()]") == [True, False]

    widget.get_by_label("Show").select_option("loss")
    expect(widget.locator(".fk-code")).to_contain_text("'loss'")
    button(widget, "Copy").click()
    lab.run(1, "")
    lab.page.locator(".jp-Cell .cm-content").nth(1).press("ControlOrMeta+v")
    expect(lab.run(1).locator("img")).to_be_visible()
    assert lab.value("playground_trace == [*playground.traces.values()][-1]")


def test_a_saved_notebook_keeps_the_curves_that_start_added(lab, show):
    widget = show("seconds=3, strategies={'</script>': fk.FedAvg()}")
    status, curves = widget.locator(".fk-status"), widget.locator(".fk-curves > div")
    button(widget, "Start").press("Enter")
    expect(status).to_contain_text("Finished")
    lab.value("setattr(playground, '_seconds', 100_000)")
    widget.get_by_label("Protocol").select_option("Async")
    button(widget, "Start").press("Enter")
    expect(curves).to_have_count(2)
    button(widget, "Pause").press("Enter")
    expect(status).to_contain_text("Paused")
    lab.value("0")  # The kernel has done all that it was asked.
    expect(button(widget, "Start")).to_be_focused()
    expect(lab.outputs(0).locator("img")).to_have_count(0)
    shown = curves.all_text_contents()
    lab.save()

    saved = (lab.folder / "test.ipynb").read_text("utf-8")
    assert lab.value("playground._still()") in saved  # What is left where scripts do not run.
    (lab.folder / "copy.ipynb").write_text(saved, "utf-8")  # It gets a kernel of its own.
    try:
        lab.open("copy.ipynb")
        expect(lab.page.locator(".fk-no-kernel")).to_be_visible()
        expect(curves).to_have_text(shown)
        expect(widget.get_by_label("Protocol")).to_have_value("Async")
    finally:
        lab.open("test.ipynb")


EVERY_OTHER_WIDGET = """
from unittest.mock import patch
import tensorflow as tf
from fedkit.course import CrashLab, RestoreLab, record_paths
bowls = fk.QuadraticTask([[1, 4], [4, 1]], [[0, 0], [1, 1]])
with patch("fedkit.simulation._SECONDS_BEFORE_PROGRESS_BAR", 0):
    trace = fk.Simulation(bowls, fk.Sync(fk.FedAvg())).run(5)
display(
    fk.viz.replay(trace),
    fk.viz.drift(record_paths(bowls, fk.Sync(fk.FedAvg()))),
    fk.viz.explorer(tf.train.Checkpoint(v=tf.Variable(0))),
    RestoreLab(),
    CrashLab(bowls, rounds=5),
)"""


def test_every_widget_outlasts_a_reload_and_then_its_kernel(lab, show):
    """Last in its file, since it restarts the kernel."""
    playground, others = show("seconds=100_000"), lab.run(1, EVERY_OTHER_WIDGET)
    expect(others).not_to_contain_text("round/s")
    lab.save()
    lab.open("test.ipynb")
    button(playground, "Start").click()
    expect(playground.locator(".fk-status")).to_contain_text("Training: ")

    def needs_no_kernel_or_says_so():
        expect(lab.page.locator(".fk-no-kernel:visible")).to_have_count(3)
        expect(button(playground, "Start")).to_be_disabled()
        expect(playground.locator(".fk-status")).not_to_contain_text("Training")
        expect(button(others, "Run TensorFlow")).to_be_disabled()
        expect(others.locator(".fk-facing .fk-pill").first).to_be_visible()
        expect(others.locator(".fk-life.fk-whole")).to_be_visible()
        for name in ("replay", "drift", "explorer"):
            view = others.locator(f".fk-{name}")
            at_first = view.locator(".fk-clock").inner_text()
            button(view, "Play").click()
            expect(view.locator(".fk-clock")).not_to_have_text(at_first)
        expect(others.get_by_label("Metric")).to_have_css("font-size", "13px")  # No later widget's style undoes it.
        assert "widget" not in others.inner_text()

    lab.restart_kernel()
    needs_no_kernel_or_says_so()
    lab.open("test.ipynb")
    needs_no_kernel_or_says_so()
    assert "jupyter.widget-view" not in (lab.folder / "test.ipynb").read_text("utf-8")
