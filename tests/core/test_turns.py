"""Calls compute in the order in which they came, and none can hold up the rest."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cds.core import turns
from cds.core.turns import end_turn, in_turn
from cds.fhir.http import RequestPool


@pytest.fixture
def pool(monkeypatch):
    monkeypatch.setattr(turns, "LONGEST_WAIT", 60)
    with ThreadPoolExecutor(8) as threads:
        yield threads


def queue_up(pool, work, *arguments):
    """Returns once the call has its place in the queue."""

    def call():
        with in_turn():
            return work(*arguments)

    last = turns._latest
    future = pool.submit(call)
    while turns._latest is last:
        threading.Event().wait(0.001)
    return future


def test_calls_go_in_the_order_in_which_they_came(pool):
    order = []
    with in_turn():
        waiting = [queue_up(pool, order.append, number) for number in range(8)]
        assert order == []
    for future in waiting:
        future.result(30)
    assert order == list(range(8))


def test_a_call_that_fails_passes_the_turn_on(pool):
    with in_turn():
        failing, following = queue_up(pool, int, "x"), queue_up(pool, int, "1")
    assert isinstance(failing.exception(30), ValueError)
    assert following.result(30) == 1


def test_a_call_that_sends_a_request_lets_the_next_one_start(pool):
    with in_turn(), RequestPool() as requests:
        following = queue_up(pool, int, "1")
        requests.submit(int)
        assert following.result(30) == 1
        end_turn()  # It has no turn any more, which does no harm.


def test_a_call_that_is_stuck_is_passed(pool, monkeypatch):
    monkeypatch.setattr(turns, "LONGEST_WAIT", 0.01)
    with in_turn():
        assert queue_up(pool, int, "1").result(30) == 1
