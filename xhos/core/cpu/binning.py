"""Finding a value's bin in constant time, for any edges.

The top bits of a float32 name a narrow cell of the number line, and a table gives each cell's slot.
The few cells that hold an edge send their values to an exact search in float64. Every channel and
band has its own table, so where there are many, their cells are wider.

With n edges, slot 0 is below the first, slots 1 … n − 1 are the bins, slot n is from the last
edge on, and slot n + 1 takes masked pixels.
"""

from functools import lru_cache

import numpy as np

from xhos.core.cpu.jit import U, float_bits, kernel, trailing_zeros
from xhos.core.pixels import UNSEEN_BELOW

#: A table has 2**bits cells. The most bits that keep all tables within TABLE_BYTES are used.
MOST_BITS, FEWEST_BITS = 18, 10
TABLE_BYTES = 2**24
#: Added to the entry of a cell that spans several slots; the rest of the entry is the first.
SEARCH = 0x8000


def _cell_ranks(values: np.ndarray, bits: int) -> np.ndarray:
    """Each value's cell, counted from the most negative."""
    with np.errstate(over="ignore"):
        cells = (values.astype(np.float32).view(np.uint32) >> (32 - bits)).astype(np.int64)
    half = 2 ** (bits - 1)
    return np.where(cells >= half, 2 * half - 1 - cells, half + cells)


def _table(edges: np.ndarray, bits: int) -> np.ndarray:
    ranks, masked, half = _cell_ranks(edges, bits), len(edges) + 1, 2 ** (bits - 1)
    unseen, lowest, highest = _cell_ranks(np.array([UNSEEN_BELOW, -np.inf, np.inf]), bits)
    slots = np.repeat(np.arange(masked, dtype=np.uint16), np.diff([0, *ranks, 2 * half]))
    slots[:unseen] = slots[highest + 1 :] = masked
    slots[lowest] = 0
    split = np.array([*ranks, half - 1, half])  # −0 and +0 are equal, in two cells
    slots[split] = SEARCH + np.searchsorted(ranks, split - 1)
    return np.concatenate([slots[half:], slots[half - 1 :: -1]])


@lru_cache(maxsize=6)
def _lookup(packed: bytes, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    edges = np.frombuffer(packed).reshape(-1, shape[-1])
    affordable_cells = TABLE_BYTES // (2 * len(edges))
    bits = max(min(affordable_cells.bit_length() - 1, MOST_BITS), FEWEST_BITS)
    tables = np.stack([_table(row, bits) for row in edges])
    ends = np.pad(edges, [(0, 0), (0, 1)], constant_values=np.nan)
    return tables.reshape(*shape[:-1], -1), ends.reshape(*shape[:-1], -1)


def lookup(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For (…, edge) edges, the (…, cell) tables and the edges with a NaN that ends a search."""
    return _lookup(edges.astype(np.float64).tobytes(), edges.shape)


@kernel(inline="always")
def slot(value: float, table: np.ndarray, edges: np.ndarray) -> np.uint64:
    """The slot of ``value``. Infinity lands in an outer slot, where it shows in the sum."""
    shift = U(32) - trailing_zeros(U(len(table)))
    cell = U(float_bits(np.float32(value))) >> shift
    position = U(table[cell])
    if position >= U(SEARCH):
        position -= U(SEARCH)
        while value >= edges[position]:
            position += U(1)
    return position


def fold(slots: np.ndarray, clamp: bool) -> np.ndarray:
    """Sums per slot as sums per bin, with outside values added to the outer bins or dropped."""
    bins = slots[..., 1:-2].copy()
    if clamp:
        bins[..., 0] += slots[..., 0]
        bins[..., -1] += slots[..., -2]
    return bins
