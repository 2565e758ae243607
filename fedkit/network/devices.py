"""A Network applied to one task's clients: the timing of each job."""

import math
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fedkit.jobs import PLAIN_TRAINING, Instructions, Timing
from fedkit.network.availability import Clients, Daily, Intervals, Online
from fedkit.network.settings import Network
from fedkit.randomness import derive
from fedkit.tasks.base import Task

type Cost = tuple[float, float, float]
"""The examples that a job processes, and the bytes that it downloads and uploads."""


class Devices:
    """Every client's device, drawn once from the seed. An ordinary job has this `traffic`, and `effort` fits."""

    def __init__(self, network: Network, task: Task, seed: int, traffic: tuple[float, float], effort: float) -> None:
        setting = partial(network.per_client, task=task, seed=seed)
        self._network, self._task, self._seed = network, task, seed
        self._traffic, self._effort = traffic, effort
        names = ("download", "upload", "slowness", "seconds", "seconds_per_example", "dropout")
        self._devices = np.column_stack([setting(name) for name in names])
        self._hours = (
            Daily(setting("online"), setting("wakes"), network.day)
            if network.available is None
            else Intervals(network.spans(task), setting("repeat_every"))
        )
        self.always_online = self._hours.always
        self.steady_for = math.inf if self.always_online else self._hours.steady_for
        """Seconds within which much the same clients are online."""

    def cost(self, client: int, instructions: Instructions) -> Cost:
        """Of one whole job."""
        if instructions is PLAIN_TRAINING:
            down, up = self._traffic
            return self._effort * self._task.work.item(client), down, up
        steps, (down, up) = instructions.steps, instructions.traffic or self._traffic
        if instructions.extra and not instructions.traffic:
            down += sum(array.nbytes for array in instructions.extra.values())
        return self._effort * (self._task.work_of(client, steps) if steps else self._task.work.item(client)), down, up

    def timing(self, client: int, number: int, start: float, instructions: Instructions) -> Timing:
        """The course of this client's job `number`, were it to start at `start`."""
        downlink, uplink, slowness, seconds, per_example, dropout = self._devices[client].tolist()
        work, down, up = self.cost(client, instructions)
        download, training, upload = down / downlink, slowness * (seconds + per_example * work), up / uplink
        jitter = self._network.jitter
        fails_at = math.inf
        if jitter or dropout:
            rng = derive(self._seed, "job", client, number)
            training *= float(jitter.sample(rng)) if jitter else 1.0
            if dropout and rng.random() < dropout:
                fails_at = start + rng.random() * (download + training + upload)
        train_end = start + download + training
        arrival = train_end + upload
        if fails_at == arrival:  # A job that takes no time can still fail.
            arrival = math.nextafter(arrival, math.inf)
        if not self.always_online:
            fails_at = min(fails_at, self._hours.leaves(client, start))
        return Timing(start, start + download, train_end, arrival, min(arrival, fails_at))

    def is_online(self, clients: Clients, time: float) -> Online:
        """For one client or an array of them."""
        return self._hours.is_online(clients, time)

    def next_waking(self, clients: NDArray[np.intp], time: float) -> float:
        """When the next of these clients comes online: infinity if none ever does."""
        return self._hours.next_waking(clients, time)
