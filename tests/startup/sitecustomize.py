"""Runs first in each Python that the tests start. With TensorFlow, collecting garbage is a third of a short life."""

import atexit
import gc

gc.set_threshold(100_000, 20, 100)
atexit.register(gc.freeze)
