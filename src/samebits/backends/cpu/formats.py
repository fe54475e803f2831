"""What kernels need of a weight format.

A matrix is cut into panels of 32 outputs, and a panel into groups of 32 inputs, one after another. Kernels take
outputs in pairs of vectors, one from each half of the panel. A *square* is one group as float32 [input, output].
"""

from collections.abc import Sequence
from typing import Any, Protocol

from samebits.backends.cpu.floats import FloatFormat
from samebits.backends.cpu.grouped import GroupedLayout
from samebits.backends.cpu.pairs import PairFormat
from samebits.backends.cpu.tiles import Grid, ReadAhead
from samebits.native.isa import Isa
from samebits.native.values import Value
from samebits.numerics.bfloat16 import BF16
from samebits.numerics.formats import GROUPED_FORMATS
from samebits.tensors import FLOAT_TYPES


class Format(Protocol):
    def bytes_of(self, groups: Any) -> Any:
        """Of the first so many groups of a panel."""

    def input_group_bytes(self, isa: Isa) -> int:
        """Of one row's activations, as `store_inputs` leaves them."""

    def most_rows(self, isa: Isa) -> int: ...

    def tile_vectors(self, rows: int) -> int: ...

    def encode(self, square: Value, group: Value) -> None:
        """Only for float types and the formats that have a quantiser."""

    def decode(self, panel: Value, index: Value, square: Value) -> None: ...

    def store_inputs(self, vectors: Sequence[Value], target: Value) -> None: ...

    def multiply(
        self, weights: Value, inputs: Sequence[Value], groups: Value, columns: Sequence[Value], ahead: ReadAhead
    ) -> Grid:
        """One block, for each row of `inputs` and the pair of vectors that starts at each of `columns`."""


FORMATS: dict[str, Format] = {name: FloatFormat(name) for name in FLOAT_TYPES}
FORMATS[BF16] = PairFormat()
FORMATS.update({name: GroupedLayout(name) for name in GROUPED_FORMATS})
