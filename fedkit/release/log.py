"""Write releases to Python's logging."""

import logging

import numpy as np

from fedkit.release.base import ReleaseManager
from fedkit.release.nests import Nest, map_leaves
from fedkit.release.values import materialize_value, snapshot, without_model


class LoggingReleaseManager(ReleaseManager):
    """Logs each value at INFO to the logger "fedkit.release". Until you configure logging, that prints it."""

    def __init__(self) -> None:
        self._logger = logging.getLogger("fedkit.release")
        self._logger.addHandler(_FALLBACK)
        if self._logger.level == logging.NOTSET:
            self._logger.setLevel(logging.INFO)

    async def release(self, value: Nest, key: object = None) -> None:
        value = snapshot(await materialize_value(without_model(value)))
        value = map_leaves(lambda _, leaf: leaf.item() if isinstance(leaf, np.generic) else leaf, value)
        self._logger.info("Releasing %r%s", value, "" if key is None else f" under key {key}")


class _PrintUnlessHandled(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        loggers = map(logging.getLogger, (record.name, "fedkit", None))
        if all(handler is self for logger in loggers for handler in logger.handlers):
            print(self.format(record))


_FALLBACK = _PrintUnlessHandled()
