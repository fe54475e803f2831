"""The sizes of tiles. None of them can change a bit."""

from dataclasses import dataclass, replace
from typing import NamedTuple


class Tile(NamedTuple):
    """Of a product."""

    rows: int
    columns: int
    splits: int
    warps: int
    stages: int  # steps whose loads are under way at once
    unroll: int = 1


@dataclass(frozen=True)
class Tuning:
    """Tiles are listed with the most rows that they serve, and the last serves any number."""

    float_tiles: tuple[tuple[int, Tile], ...] = (
        (1, Tile(1, 32, 16, 4, 4, 8)),
        (64, Tile(8, 32, 16, 4, 4, 4)),
        (0, Tile(16, 512, 1, 4, 3, 4)),
    )
    coded_tiles: tuple[tuple[int, Tile], ...] = (
        (32, Tile(8, 32, 16, 16, 3)),
        (0, Tile(64, 64, 1, 4, 3)),
    )
    few_queries: int = 4  # in a tile of attention
    few_step: int = 128
    attention_warps: int = 4
    many_queries: int = 32
    most_tasks_apart: int = 256  # runs times heads, beyond which the chip is full without taking pages apart
    chunk: int = 512  # columns of a row that one program takes
    quantized_at_once: int = 128  # groups
    folded_at_once: int = 128  # columns
    channels: int = 32  # of a recurrence
    norm_unroll: int = 32
    fold_unroll: int = 8
    read_ahead_bytes: int = 16 << 20

    def tile(self, is_coded: bool, rows: int) -> Tile:
        tiles = self.coded_tiles if is_coded else self.float_tiles
        return next((tile for most, tile in tiles if rows <= most), tiles[-1][1])


def tuning_for(shared_bytes: int) -> Tuning:
    """The defaults are sized for an H100. A chip with less shared memory gets shorter pipelines."""
    tuning = Tuning()
    if shared_bytes >= 200_000:
        return tuning

    def shortened(tiles: tuple[tuple[int, Tile], ...]) -> tuple[tuple[int, Tile], ...]:
        return tuple((most, tile._replace(stages=2 if shared_bytes >= 96_000 else 1)) for most, tile in tiles)

    return replace(tuning, float_tiles=shortened(tuning.float_tiles), coded_tiles=shortened(tuning.coded_tiles))
