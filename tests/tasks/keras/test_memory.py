"""What compiling does to the process's memory."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import keras
import numpy as np
import pytest

import fedkit as fk
from fedkit.jobs import Fit
from fedkit.tasks.keras._fast.replicas import Replicas


@pytest.mark.parametrize(("free", "at_once"), [(10**8, 1), (10**10, 3)])
def test_only_as_many_threads_compile_at_once_as_fit_in_memory(monkeypatch, free, at_once):
    monkeypatch.setattr("fedkit._runtime.machine.free_memory", lambda: free)
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    task = fk.KerasTask(model, fk.FederatedData([(np.ones((4, 2)), np.ones(4))]), batch_size=2)
    all_have_come, make = threading.Barrier(3), Replicas._new_replica

    def new_replica(self):
        with suppress(threading.BrokenBarrierError):
            all_have_come.wait(2 if at_once == 1 else 60)
        return make(self)

    monkeypatch.setattr(Replicas, "_new_replica", new_replica)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: task.train([Fit(0, task.initial)], 0)[0].loss, range(3)))
    assert all_have_come.broken == (at_once == 1)
    assert len(set(results)) == 1
