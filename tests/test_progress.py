import time

from jaxpl import progress
from jaxpl.progress import Progress


def test_task_shorter_than_delay_prints_nothing(monkeypatch, capsys):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 3600)
    with Progress(True).track_task("fitting", 2) as advance:
        advance(1)
    assert capsys.readouterr().err == ""


def test_only_outermost_task_has_bar_and_stops_at_total(monkeypatch, capsys):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0.01)
    tracker = Progress(True)
    with tracker.track_task("outer", 2) as advance_outer, tracker.track_task("inner", 2) as advance_inner:
        time.sleep(0.15)  # tqdm redraws at most every 0.1 s
        advance_inner(1)
        advance_outer(5)
    output = capsys.readouterr().err
    assert "outer: 100%" in output and "inner" not in output
