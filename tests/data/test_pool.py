import threading
import time

from graphkit.data import pool


def test_quick_work_stays_on_the_callers_thread_until_it_becomes_slow(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def load(seconds):
        clock[0] += seconds
        return threading.current_thread() is threading.main_thread()

    loaders = pool.Loaders(load, 2, processes=False)
    stayed = [loaders.submit(seconds)() for seconds in [0] * 32 + [1, 0, 1, 0]]
    loaders.close()
    assert stayed == [False] * 30 + [True] * 3 + [False] * 3
