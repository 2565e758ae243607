import keras
import numpy as np
import pandas as pd
import pytest

import fedkit as fk
from fedkit.data.blocks import block_of


@pytest.fixture
def given():
    rng = np.random.default_rng(0)
    return [(rng.random((rows, 16), np.float32), rng.integers(2, size=rows)) for rows in (3, 1, 5)]


def test_data_is_a_read_only_copy(given):
    data, (x, y) = fk.FederatedData(given, test=given[0]), given[0]
    before = x.copy()
    x[:] = 0
    for held in (data.clients[0], data.test):
        assert np.array_equal(held[0], before)
        assert np.array_equal(held[1], y)
        with pytest.raises(ValueError, match="read-only"):
            held[0][:] = 0


def test_tasks_and_derived_data_share_the_examples(given):
    data = fk.FederatedData(given, test=given[0])
    model = keras.Sequential([keras.Input((16,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    task = fk.KerasTask(model, fk.FederatedData(data.clients, data.test), eager=True)
    assert np.shares_memory(task._pool.arrays[0], data.clients[2][0])
    assert np.shares_memory(task._test.arrays[0], data.test[0])


@pytest.mark.parametrize("chosen", [[0, 1, 2], [1, 2], [0, 2], [2, 1, 0], [1, 1], [2]])
@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-1], np.s_[:1], np.s_[:, :8], np.s_[:, ::-1]])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_pieces_of_a_block_join_as_numpy_joins_them(given, chosen, view, dtype):
    data = fk.FederatedData(given)
    arrays = [data.clients[client][0][view] for client in chosen]
    block = block_of(arrays, np.dtype(dtype))
    assert block.dtype == dtype
    assert np.array_equal(block, np.concatenate(arrays))
    assert block.ctypes.data % 64 == 0


def test_clients_keep_types_that_differ():
    data = fk.FederatedData([([1], ["a"]), ([1.5], ["long"])])
    assert [(x.tolist(), y.tolist()) for x, y in data.clients.values()] == [([1], ["a"]), ([1.5], ["long"])]
    assert data.clients[0][0].dtype.kind == "i"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", [np.float32, ">i8", "U5", object])
def test_dealing_and_holding_out_keep_each_row_whole_and_once(seed, kind):
    ids = np.random.default_rng(seed).permutation(300)
    x = {"pair": np.c_[ids, -ids].T.copy().T, "name": ids.astype(kind)}
    dealt = fk.data.partition((x, ids % 3, ids / 2), fk.data.Dirichlet(0.1), 40, seed)
    data = dealt.hold_out(0.3, seed)
    for x, y, weights in [*data.clients.values(), *data.held_out.values(), data.test]:
        own = x["pair"][:, 0]
        assert np.array_equal(np.c_[-x["pair"][:, 1], x["name"].astype(int), 2 * weights], np.c_[own, own, own])
        assert np.array_equal(y, own % 3)
    for client, (x, *_) in dealt.clients.items():
        sides = [side[client][0]["pair"][:, 0] for side in (data.clients, data.held_out) if client in side]
        assert sorted(np.concatenate(sides)) == sorted(x["pair"][:, 0])
    assert sorted([*data.pooled()[0]["pair"][:, 0], *data.test[0]["pair"][:, 0]]) == list(range(300))


def test_a_tables_held_out_rows_keep_no_second_copy_of_the_others_alive():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"who": rng.integers(5, size=500), "x": rng.normal(size=500), "y": rng.integers(2, size=500)})
    data = fk.data.from_frame(frame, label="y", client="who")
    parts = [*data.clients.values(), *data.held_out.values(), data.test]
    memory = {id(x.base): x.base.nbytes for x, _ in parts}
    assert sum(memory.values()) < 1.1 * 500 * np.float32().nbytes
