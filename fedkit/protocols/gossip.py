"""No server: each client keeps its own model and averages with its neighbours."""

import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import networkx as nx
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fedkit.engine import Engine, Protocol
from fedkit.jobs import PLAIN_TRAINING, Job, Model, Vector, read_only
from fedkit.protocols.graphs import checked_copy, positions_of
from fedkit.protocols.sampling import next_waking, sample
from fedkit.randomness import uniform
from fedkit.tasks.base import Task
from fedkit.trace import NO_PEER
from fedkit.training import Result

# Every node's model, and those that the last exchange made. `merge` may change nothing, and copying the
# list for each exchange would be slow, so `dispatch` writes the second into the first.
type Memory = tuple[list[Model], dict[int, Model]]


@dataclass(frozen=True, repr=False, eq=False)
class Gossip(Protocol):
    """Decentralized training on a graph. The model that is evaluated is the mean of all nodes' models.

    Synchronous (D-PSGD; Lian et al., 2017): every node trains, then takes xᵢ ← Σ Wᵢⱼyⱼ. A neighbour
    has weight 1/(1 + max(dᵢ, dⱼ)), where d is the degree, and the rest stays on the node.

    Asynchronous (AD-PSGD; Lian et al., 2018): a node that finishes adds its Δ to its current model, and
    then it and one random neighbour both take their mean. A round is as many of these as there are nodes.

    The trace gains `disagreement`: the root mean square distance of the nodes from their mean.

    A node whose job fails keeps its model, and its edges carry nothing. Edge weights are ignored.

    Args:
        graph: A connected, undirected networkx graph with one node for each client. Nodes are matched to
            clients by id, be it number or text. Nodes 0 to N − 1 may also be positions.
        asynchronous: Whether nodes go on without waiting for each other.

    >>> Gossip(nx.path_graph(3)).mixing_matrix() * 3
    array([[2., 1., 0.],
           [1., 1., 1.],
           [0., 1., 2.]])
    """

    graph: nx.Graph
    asynchronous: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "graph", checked_copy(self.graph))

    def bind(self, task: Task, seed: int) -> Self:
        positions = positions_of(list(self.graph), task.clients)
        graph = nx.empty_graph(len(positions))
        graph.add_edges_from((positions[a], positions[b]) for a, b in self.graph.edges)
        return type(self)(graph, self.asynchronous)

    def init(self, model: Model, clients: int) -> Memory:
        return [model] * clients, {}

    def dispatch(self, engine: Engine) -> None:
        """Start every idle node that is online."""
        state = engine.state
        models, exchanged = state.memory
        for node, model in exchanged.items():
            models[node] = model
        for node in sample(engine, len(models) - len(state.flying)):
            engine.start(node, models[node], PLAIN_TRAINING)
        waiting = len(state.flying) < len(models) if self.asynchronous else not state.flying
        state.alarm = next_waking(engine) if waiting else math.inf

    def on_job_end(self, engine: Engine, job: Job) -> None:
        state = engine.state
        if self.asynchronous:
            state.notes["peer"] = self._choose_peer(engine, job)
        elif state.flying:
            return
        if state.buffer:
            state.merge_due = True
        else:
            state.dispatch_due = True

    def merge(self, engine: Engine, results: Iterable[Result]) -> tuple[Model | None, Memory]:
        models, _ = engine.state.memory
        if not self.asynchronous:
            return self._mix(results, models)
        exchanged = self._exchange(results, models, engine.state.notes["peer"])
        if engine.state.updates + 1 < len(models):
            return None, (models, exchanged)
        models = [exchanged.get(node, model) for node, model in enumerate(models)]
        return _mean(*_stacked(models), models[0].personal), (models, {})

    def _mix(self, results: Iterable[Result], models: list[Model]) -> tuple[Model, Memory]:
        answered = {result.job.client: result.model for result in results}
        everyone = len(answered) == len(models)
        mixing = self._full_mixing if everyone else self._mixing(np.isin(range(len(models)), list(answered)))
        sent = _stacked([answered.get(node, model) for node, model in enumerate(models)])
        weights, statistics = (read_only(mixing.astype(rows.dtype) @ rows) for rows in sent)
        mixed = [Model(*shared, models[0].personal) for shared in zip(weights, statistics, strict=True)]
        return _mean(weights, statistics, models[0].personal), (mixed, {})

    def _exchange(self, results: Iterable[Result], models: list[Model], peer: int) -> dict[int, Model]:
        ((job, trained),) = ((result.job, result.model) for result in results)
        # Statistics are replaced, not added to: a sum could make a variance negative.
        weights, statistics = models[job.client].weights + (trained.weights - job.base.weights), trained.statistics
        if peer == NO_PEER:
            return {job.client: Model(read_only(weights), statistics, job.base.personal)}
        if statistics.size:
            statistics = read_only((statistics + models[peer].statistics) / 2)
        shared = Model(read_only((weights + models[peer].weights) / 2), statistics, job.base.personal)
        return {job.client: shared, peer: shared}

    def can_be_rehearsed(self) -> bool:
        return True

    def client_model(self, engine: Engine, client: int) -> Model:
        return engine.own(client).fill(engine.state.memory[0][client])

    def _choose_peer(self, engine: Engine, job: Job) -> int:
        neighbours = self._neighbours[job.client]
        if not engine.devices.always_online:
            neighbours = neighbours[engine.devices.is_online(neighbours, engine.state.time)]
        if not len(neighbours):
            return NO_PEER
        return neighbours.item(int(uniform(engine.seed, "peer", job.client, job.number) * len(neighbours)))

    def measure(self, engine: Engine, model: Model, memory: Memory) -> dict[str, float]:
        squares = np.square(np.array([node.weights for node in memory[0]]) - model.weights)
        return {"disagreement": math.sqrt(squares.sum(dtype=float) / len(squares))}

    def edges(self) -> Sequence[tuple[int, int]]:
        return self._edges

    def traffic(self, model: Model) -> tuple[float, float]:
        """One model each way for each partner. Every synchronous node is charged for the mean degree."""
        partners = 1 if self.asynchronous else 2 * len(self._edges) / len(self.graph)
        size = partners * (model.weights.nbytes + model.statistics.nbytes)
        return size, size

    def versions_alive(self, clients: int) -> float:
        return 4 * clients

    def mixing_matrix(self) -> Vector:
        """W, in the order of the graph's nodes. Its second largest eigenvalue, in size, sets the pace of agreement."""
        return self._full_mixing.toarray()

    def _mixing(self, present: NDArray[np.bool_]) -> sparse.csr_array:
        """An edge to an absent node carries nothing either way, so the mean is still kept."""
        degrees, (i, j) = self._adjacency.sum(axis=1), self._adjacency.nonzero()
        shares = (present[i] & present[j]) / (1 + np.maximum(degrees[i], degrees[j]))
        between = sparse.csr_array((shares, (i, j)), shape=self._adjacency.shape)
        return between + sparse.diags_array(1 - between.sum(axis=1))

    @cached_property
    def _full_mixing(self) -> sparse.csr_array:
        return self._mixing(np.ones(len(self.graph), bool))

    @cached_property
    def _adjacency(self) -> sparse.csr_array:
        return nx.to_scipy_sparse_array(self.graph)

    @cached_property
    def _neighbours(self) -> list[Vector]:
        return np.split(self._adjacency.indices, self._adjacency.indptr[1:-1])

    @cached_property
    def _edges(self) -> tuple[tuple[int, int], ...]:
        return tuple(self.graph.edges)

    def __repr__(self) -> str:
        # The checksum tells graphs of one size apart, as when a run is resumed.
        checksum = zlib.crc32(repr((list(self.graph), self._edges)).encode())
        graph = f"<{len(self.graph):,} nodes, {len(self._edges):,} edges, {checksum:08x}>"
        return f"Gossip({graph}{', asynchronous=True' if self.asynchronous else ''})"


def _stacked(models: list[Model]) -> tuple[Vector, Vector]:
    """Their weights and their statistics, with a row for each. Personal layers are never exchanged."""
    return np.array([model.weights for model in models]), np.array([model.statistics for model in models])


def _mean(weights: Vector, statistics: Vector, personal: Vector) -> Model:
    shared = (read_only(rows.mean(axis=0, dtype=float).astype(rows.dtype)) for rows in (weights, statistics))
    return Model(*shared)._replace(personal=personal)
