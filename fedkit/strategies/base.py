"""What a strategy is given, and what it must do."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

from fedkit._disk.codec import tagged
from fedkit.averaging import AverageWeights
from fedkit.errors import SettingError
from fedkit.jobs import PLAIN_TRAINING, ClientId, Instructions, Model, PlainData, Vector, read_only
from fedkit.strategies.device import Device
from fedkit.tasks.base import KerasModel, Task, Tensor


@tagged("Update")
@dataclass(frozen=True)
class Update:
    """One client's answer. Its arrays are read-only."""

    client: ClientId
    examples: int
    staleness: int
    """How many versions the server has made since the one that this client started from."""
    weights: Vector
    """The client's trained weights."""
    delta: Vector
    """Its trained weights minus those it started from."""
    steps: int = 1
    """The gradient steps that it took."""
    instructions: Instructions = PLAIN_TRAINING
    """What the strategy told it when it started."""
    learning_rate: float | None = None
    """That of its first step."""
    train_loss: float = math.nan
    """The mean loss that it met while it trained."""
    duration: float = math.nan
    """Virtual seconds from its start to its arrival."""
    round: int = 1
    """The round that it goes into. It started from `round` − 1 − `staleness`."""
    chance: float = 1.0
    """How likely the client was to be invited, if clients differ in that."""
    report: Mapping[str, PlainData] | None = None
    """What the strategy's `local` gave to `device.report`."""

    @classmethod
    def quickly(cls, **fields: object) -> Self:
        """Unchecked, since a frozen dataclass's constructor would take a twentieth of a small job.

        It takes the weights at the `_start` in place of `delta`, which many strategies never read.
        """
        object.__setattr__(update := object.__new__(cls), "__dict__", fields)
        return update

    @property
    def importance(self) -> float:
        """Its weight in a mean by examples, such that a client's size counts once however it was sampled."""
        return self.examples / self.chance


def _delta_when_read(update: Update) -> Vector:
    """Once it is worked out, the update is like any other, and a checkpoint of it holds no start."""
    fields = vars(update)
    if (start := fields.get("_start")) is not None:  # Unless another thread was quicker.
        fields["delta"] = read_only(update.weights - start)
        fields.pop("_start", None)
    return fields["delta"]


Update.delta = _lazily = cached_property(_delta_when_read)  # type: ignore[assignment]
_lazily.__set_name__(Update, "delta")


class Schedule(Protocol):
    """What a strategy may ask of the protocol that it serves."""

    @property
    def sampling(self) -> object: ...


@dataclass(frozen=True)
class Setting:
    """The run that a strategy is about to serve."""

    task: Task
    protocol: Schedule
    updates: int
    """How many updates a round is meant to have."""
    seed: int


class Strategy(ABC):
    """Settings and arithmetic. Whatever changes during a run belongs in the `state`, as plain data.

    Only `apply` is required. Your own strategy need not inherit from this class: an object with `apply` and any
    of the other hooks will do, and so will a function `(weights, updates) -> weights`.
    """

    _vetted: ClassVar[bool]

    def __init_subclass__(cls, vetted: bool = False) -> None:
        super().__init_subclass__()
        cls._vetted = vetted  # Never inherited: a subclass has code of its own.
        if not vetted and "apply" in vars(cls) and "streams" not in vars(cls):
            cls.streams = False  # type: ignore[assignment, method-assign]  # A new `apply` may read its updates twice.

    # On the server.

    @abstractmethod
    def apply(self, weights: Vector, updates: Iterable[Update], state: PlainData) -> tuple[Vector, PlainData]:
        """The next weights and state. `updates` is a list in order of arrival, unless `streams` is true."""

    def init(self, weights: Vector) -> PlainData:
        """The state before the first round."""
        return None

    def observe(self, invited: Sequence[ClientId], lost: Sequence[ClientId], state: PlainData) -> PlainData:
        """The state once it is known who is about to be instructed, and whose jobs were lost since the last call."""
        return state

    def instruct(self, client: ClientId, state: PlainData) -> Instructions:
        """How a client that starts now should train."""
        return PLAIN_TRAINING

    def merge_statistics(self, current: Vector, measured: Sequence[Vector], importance: Sequence[float]) -> Vector:
        """The next statistics, such as BatchNorm's, from those that each update `measured`: their weighted mean.

        They do not go through `apply`, where momentum or noise could make a variance negative.
        """
        mean = AverageWeights()
        for statistics, weight in zip(measured, importance, strict=True):
            mean.add(statistics, weight)
        return mean.average()

    def measure(self, weights: Vector, state: PlainData) -> Mapping[str, float]:
        """Further columns for each evaluated round of the trace."""
        return {}

    # On the clients.

    def local(self, device: Device, weights: Vector, own: PlainData) -> tuple[Vector, PlainData]:
        """The weights to send, and the plain data to keep until this client's next job. `own` is None at first."""
        return device.fit(weights), own

    def penalty(self, model: KerasModel, x: Tensor, y: Tensor, **inputs: Tensor) -> Tensor | float:
        """Added to the loss of each batch, in Keras operations. The `inputs` are the job's `extra`."""
        return 0.0

    def client_weights(self, weights: Vector, own: PlainData) -> Vector | Model:
        """What a client would use, given the server's weights and its own state."""
        return weights

    # What the simulation asks beforehand.

    def bind(self, setting: Setting) -> Strategy:
        """This strategy, or a copy that knows what it needs of the run. Refuses a run that makes no sense."""
        return self

    def traffic(self, weights: Vector) -> tuple[float, float]:
        """The bytes that one job downloads and uploads for these weights."""
        return weights.nbytes, weights.nbytes

    @property
    def effort(self) -> float:
        """How many ordinary jobs' work `local` does, for the clock and the trace."""
        return 1

    @property
    def streams(self) -> bool:
        """Whether `apply` reads `updates` once, in order, so that they need not all be in memory."""
        return False

    @property
    def min_updates(self) -> int:
        """The fewest updates that `apply` can work with."""
        return 1

    @property
    def needs_each_update(self) -> bool:
        """Whether being given only the mean of the updates would defeat this strategy."""
        return False

    @property
    def vectors_per_client(self) -> int:
        """How many vectors as large as the model are kept for each client, in the state or on the client."""
        return int(self.defines("local"))

    @property
    def is_vetted(self) -> bool:
        """Whether all its code is known to leave its inputs alone, so that they need not be locked."""
        return self._vetted

    def definition(self, hook: str) -> Callable[..., object] | None:
        """The function behind this hook, unless it is the default."""
        function = getattr(type(self), hook)
        return None if function is getattr(Strategy, hook) else function

    def defines(self, hook: str) -> bool:
        """Whether it has its own form of this hook. A job without `local` or `penalty` takes a quicker path."""
        return self.definition(hook) is not None

    def kinds(self) -> list[str]:
        """The names of the classes that its state belongs to, outermost first."""
        inner = [part for part in getattr(self, "__dict__", {}).values() if isinstance(part, Strategy)]
        return [type(self).__name__, *(name for part in inner for name in part.kinds())]

    def __repr__(self) -> str:
        # The default repr holds a memory address, which differs between runs.
        return f"{type(self).__name__}()"


class Applies(Protocol):
    """The least that an object needs to serve as a strategy."""

    def apply(self, weights: Vector, updates: Any, state: PlainData) -> tuple[Vector, PlainData]: ...


type StrategyLike = Applies | Callable[[Vector, list[Update]], Vector]


@dataclass(frozen=True)
class Informed(Strategy):
    """A strategy whose arithmetic needs facts about the run. `bind` returns a copy that knows them."""

    _setting: Setting | None = field(default=None, repr=False, compare=False, kw_only=True)

    def bind(self, setting: Setting) -> Self:
        return replace(self, _setting=setting)

    @property
    def setting(self) -> Setting:
        if self._setting is None:
            raise SettingError(f"{self!r} needs to know its task: run it in a Simulation, or call bind(setting).")
        return self._setting

    def rate_of(self, update: Update) -> float:
        """The update's learning rate, or the task's if it was made by hand."""
        return self.setting.task.learning_rate if update.learning_rate is None else update.learning_rate


def check_sgd(strategy: Strategy, task: Task, allow_momentum: bool = False) -> None:
    """Refuse a task whose Δ is not −learning rate × a known sum of its gradients."""
    if task.momentum is None or (task.momentum and not allow_momentum):
        momentum = "Nesterov momentum" if allow_momentum else "momentum"
        raise SettingError(
            f"{strategy!r} reads gradients from each update, which is right only for plain SGD. Compile the model "
            f"with keras.optimizers.SGD(rate): no {momentum}, weight decay, clipping or schedule. To change the rate "
            "from round to round, give the task learning_rate=."
        )
