"""Rules that give each client a model of its own."""

from dataclasses import dataclass

from fedkit.errors import SettingError, check_number
from fedkit.jobs import Model, PlainData, Vector
from fedkit.strategies.base import Setting, StrategyLike
from fedkit.strategies.device import Device
from fedkit.strategies.wrappers import Wrapper


@dataclass(frozen=True, init=False)
class Ditto(Wrapper, vetted=True):
    """A client trains the server's x as usual, and then its own v, whose gradient gains λ(v − x).

    Li, Hu, Beirami and Smith (2021), "Ditto: Fair and Robust Federated Learning Through Personalization".
    λ is `proximal`: at 0 each client is alone, and a large one keeps v at x. v begins as the first x that
    the client gets, and is never sent. The server averages, unless you give it another `strategy`.

    >>> import fedkit as fk
    >>> simulation = fk.Simulation(fk.QuadraticTask(1, centers=[0, 4], steps=10), fk.Sync(Ditto(proximal=1)))
    >>> _ = simulation.run(rounds=50)
    >>> simulation.weights.round(6), simulation.client_version(0).weights.round(6)
    (array([2.]), array([1.]))
    """

    proximal: float = 0.1
    effort = 2

    def __init__(
        self, proximal: float = 0.1, strategy: StrategyLike | None = None, *, _setting: Setting | None = None
    ) -> None:
        """Written out so that `proximal` comes first."""
        check_number("proximal", proximal)
        self._wrap(strategy, _setting, proximal=proximal)
        if self.strategy.defines("local"):
            raise SettingError(f"Ditto has its own local procedure, which would replace that of {self.strategy!r}.")

    def local(self, device: Device, weights: Vector, own: Model | None) -> tuple[Vector, Model]:
        shared = device.fit(weights)
        mine = device.fit(weights if own is None else own, proximal=self.proximal, correction=None, anchor=weights)
        return shared, device.version(mine)

    def client_weights(self, weights: Vector, own: PlainData) -> Vector | Model:
        return weights if own is None else own

    @property
    def vectors_per_client(self) -> int:
        return self.strategy.vectors_per_client + 1
