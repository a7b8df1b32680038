"""Stop a run in mid-course, as a crash would."""

from support.runs import rows, train

from ermas.runs.directory import RunDirectory


class StoppedError(Exception):
    pass


def train_with_stops(run, changes, base, monkeypatch, iterations):
    """Crash on logging each of `iterations`, start again each time, and then finish."""
    log = RunDirectory.log
    for stop in iterations:

        def crashing(directory, row, stop=stop):
            log(directory, row)
            if row["iteration"] == stop:
                raise StoppedError

        with monkeypatch.context() as patch:
            patch.setattr(RunDirectory, "log", crashing)
            try:
                train(run, changes, base)
            except StoppedError:
                assert len(rows(run)) == stop
            else:
                raise AssertionError(f"the run ended before iteration {stop}")
    return train(run, changes, base)
