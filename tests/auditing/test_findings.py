"""What an audit shows on the terminal."""

import logging
import threading

from ermas.auditing import folder
from ermas.auditing.findings import _span


def test_a_range_shows_no_digits_of_binary_rounding():
    assert _span(-506.31, -73.104, 558.3) == "-506.3 to -73.1"


def test_long_work_says_what_it_is(monkeypatch, caplog):
    said = threading.Event()
    monkeypatch.setattr(folder, "SILENT_SECONDS", 0.0)
    monkeypatch.setattr(folder.logger, "filters", [lambda _: said.set() or True])
    with caplog.at_level(logging.INFO, "ermas"), folder.doing("Searching", is_shown=True):
        assert said.wait(30)
