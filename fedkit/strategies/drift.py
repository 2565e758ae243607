"""Rules that change local training, so that clients with different data drift apart less."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self, TypedDict

import numpy as np

from fedkit.averaging import AverageWeights
from fedkit.errors import SettingError, check_number
from fedkit.jobs import ClientId, Instructions, PlainData, Vector, read_only
from fedkit.strategies.base import Informed, Setting, StrategyLike, Update, check_sgd
from fedkit.strategies.mean import server_rate
from fedkit.strategies.wrappers import Wrapper
from fedkit.tasks.base import Rate, check_rate


@dataclass(frozen=True, init=False)
class FedProx(Wrapper, vetted=True):
    """Each local gradient gains μ(y − x), which pulls a client's model y back toward the x it was sent.

    Li et al. (2020), "Federated Optimization in Heterogeneous Networks". The server averages, unless you
    give it another `strategy`. What happens to stragglers is the protocol's business, not this rule's.

    >>> FedProx(mu=0.1).instruct("a", None).proximal
    0.1
    """

    mu: float = 0.01

    def __init__(
        self, mu: float = 0.01, strategy: StrategyLike | None = None, *, _setting: Setting | None = None
    ) -> None:
        """Written out so that `mu` comes first."""
        check_number("mu", mu)
        self._wrap(strategy, _setting, mu=mu)
        if mu and self.holds(Scaffold):
            raise SettingError("Scaffold reads gradients from each update, and FedProx's pull would be counted as one.")

    def instruct(self, client: ClientId, state: PlainData) -> Instructions:
        told = super().instruct(client, state)
        return told._replace(proximal=told.proximal + self.mu)


class Controls(TypedDict):
    """Scaffold's state: c, and the cᵢ of each client that has taken part."""

    server: Vector
    clients: dict[ClientId, Vector]


@dataclass(frozen=True)
class Scaffold(Informed, vetted=True):
    """Each local gradient gains c − cᵢ, the gap between everyone's gradient and the client's own.

    Karimireddy et al. (2020), "SCAFFOLD: Stochastic Controlled Averaging for Federated Learning", option II.
    All controls start at zero. After T steps of size η, cᵢ ← cᵢ − c − Δᵢ/Tη, and c is kept equal to the mean
    of cᵢ over the whole population, not the cohort. Local momentum is refused.

    Args:
        learning_rate: The server's step: x ← x + `learning_rate` × mean Δ.
        weighted: Take both means by examples, which leads to the optimum of the loss that FedAvg aims
            for. False counts clients equally, as the paper does.

    >>> import fedkit as fk
    >>> simulation = fk.Simulation(fk.QuadraticTask([1, 4], [0, 1], steps=10), fk.Sync(Scaffold()))
    >>> _ = simulation.run(rounds=100)
    >>> simulation.weights.round(6)
    array([0.8])
    """

    learning_rate: Rate = 1.0
    weighted: bool = True
    _population: int = field(default=0, repr=False, compare=False, kw_only=True)
    streams = True
    needs_each_update = True
    vectors_per_client = 2  # Its control, and the correction that its job in flight was sent.

    def __post_init__(self) -> None:
        check_rate("learning_rate", self.learning_rate)

    def bind(self, setting: Setting) -> Self:
        check_sgd(self, setting.task)
        population = int(setting.task.sizes.sum()) if self.weighted else len(setting.task.clients)
        return replace(super().bind(setting), _population=population)

    def init(self, weights: Vector) -> Controls:
        return {"server": np.zeros_like(weights), "clients": {}}

    def instruct(self, client: ClientId, state: Controls) -> Instructions:
        return Instructions(correction=read_only(state["server"] - state["clients"].get(client, 0)))

    def apply(self, weights: Vector, updates: Iterable[Update], state: Controls) -> tuple[Vector, Controls]:
        server, clients, mean = state["server"], dict(state["clients"]), AverageWeights()
        rate, updates = server_rate(self.learning_rate, updates)
        for update in updates:
            mean.add(update.delta, update.importance if self.weighted else 1)
            if not (local_rate := self.rate_of(update)):  # It did not move, which shows no gradient.
                continue
            # The correction is the one that it trained with, so a stale update gives the right control too.
            control = -update.delta / (update.steps * local_rate)
            if update.instructions.correction is not None:
                control -= update.instructions.correction
            weight = update.examples if self.weighted else 1
            server = server + (control - clients.get(update.client, 0)) * (weight / self._population)
            clients[update.client] = control
        return weights + rate * mean.average(), {"server": server, "clients": clients}

    def traffic(self, weights: Vector) -> tuple[float, float]:
        """A control travels with the model, both ways."""
        return 2 * weights.nbytes, 2 * weights.nbytes
