"""The cosines and sines of rotary position embeddings, computed in float64 as positions come into use."""

import numpy as np

from samebits import system
from samebits.numerics.binary64 import sin_cos
from samebits.numerics.order import PAGE
from samebits.program import Rotation


class RopeTable:
    def __init__(self, rotation: Rotation, context: int) -> None:
        self._frequencies = np.array(rotation.frequencies, np.float64)
        self._magnitude = rotation.magnitude
        self._ready = 0
        shape = (context, 2, len(self._frequencies))
        self.rows = system.allocate(4 * context * 2 * shape[2]).view(np.float32).reshape(shape)  # cosine, then sine

    def cover(self, positions: int) -> None:
        if positions <= self._ready:
            return
        stop = min(positions + 4 * PAGE, len(self.rows))
        sine, cosine = sin_cos(np.arange(self._ready, stop, dtype=np.float64)[:, None] * self._frequencies)
        self.rows[self._ready : stop] = np.stack([cosine, sine], axis=1) * self._magnitude
        self._ready = stop
