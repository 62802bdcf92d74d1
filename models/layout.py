"""Where the tokens of a pass sit.

Linear layers see one flat list of tokens, so a short row costs only its own. Attention alone needs
a grid of rows × width. A layout is built on the host, so making one never waits for the device.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from jumpflow.models.sequences import Ints, positions_of, rows_of, starts_of


def upload(array: NDArray[Any], device: torch.device) -> Tensor:
    """Put an array on the device without waiting for the work queued there."""
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


@dataclass(frozen=True)
class Grid:
    """The way between a flat list of items and rows × width cells. No indices: the rows are all full."""

    rows: int
    width: int
    item_of_cell: Tensor | None = None
    cell_of_item: Tensor | None = None

    @classmethod
    def of(cls, counts: Ints, device: torch.device) -> Self:
        rows, width, items = len(counts), int(counts.max()), int(counts.sum())
        if rows * width == items:
            return cls(rows, width)
        return cls.sized(counts, rows, width, device)

    @classmethod
    def sized(cls, counts: Ints, rows: int, width: int, device: torch.device) -> Self:
        cell_of_item = rows_of(counts) * width + positions_of(counts)
        # An empty cell repeats the item before it. One from another row could bring that row's NaN.
        item_of_cell = np.zeros(rows * width, np.int64)
        item_of_cell[cell_of_item] = np.arange(len(cell_of_item))
        item_of_cell = np.maximum.accumulate(item_of_cell)
        return cls(rows, width, upload(item_of_cell, device), upload(cell_of_item, device))

    def spread(self, items: Tensor) -> Tensor:
        """(items, ...) -> (rows, width, ...)"""
        if self.item_of_cell is not None:
            items = items.index_select(0, self.item_of_cell)
        return items.view(self.rows, self.width, *items.shape[1:])

    def collect(self, cells: Tensor) -> Tensor:
        """(rows, width, ...) -> (items, features)"""
        items = cells.reshape(self.rows * self.width, -1)
        return items if self.cell_of_item is None else items.index_select(0, self.cell_of_item)


@dataclass(frozen=True)
class Layout:
    grid: Grid
    row: Tensor  # (tokens,)
    position: Tensor  # (tokens,) counted from the row's start
    remaining: Tensor  # (tokens,) counted from its end: with `position`, this tells a network the length
    visible: Tensor | None  # (rows, 1, 1, width) the cells that hold a token; None: all
    label: Tensor | None = None  # (rows,)

    @classmethod
    def packed(cls, lengths: Ints, device: torch.device, labels: Ints | None = None) -> Self:
        """For rows laid end to end."""
        grid, row = Grid.of(lengths, device), rows_of(lengths)
        position = np.arange(len(row)) - starts_of(lengths)[row]
        indices = upload(np.stack([row, position, lengths[row] - 1 - position]), device).unbind()
        visible = None
        if grid.cell_of_item is not None:
            visible = upload(np.arange(grid.width) < lengths[:, None, None, None], device)
        label = None if labels is None else upload(labels.astype(np.int64, copy=False), device)
        return cls(grid, indices[0], indices[1], indices[2], visible, label)

    @classmethod
    def padded(cls, lengths: Tensor, width: int, labels: Tensor | None = None) -> Self:
        """For rows padded to one width. The shapes do not depend on the lengths, as a CUDA graph needs."""
        cell = torch.arange(len(lengths) * width, device=lengths.device)
        row, position = cell // width, cell % width
        remaining = lengths[row] - 1 - position
        visible = (remaining >= 0).view(-1, 1, 1, width)
        return cls(Grid(len(lengths), width), row, position, remaining.clamp(min=0), visible, labels)

    def framed(self) -> Self:
        """With a token before each row and one after it, made on the device from the shapes alone.

        In the flat list they follow all the others, which keep their indices. Attention knows no order,
        so in the grid they are two more columns.
        """
        rows, width, device = self.grid.rows, self.grid.width, self.row.device
        items, extra = torch.arange(len(self.row), device=device), torch.arange(2 * rows, device=device)
        cells = items if self.grid.cell_of_item is None else self.grid.cell_of_item
        row, last = extra // 2, extra % 2
        grid = Grid(
            rows,
            width + 2,
            torch.cat([self.grid.spread(items), len(items) + extra.view(rows, 2)], 1).flatten(),
            torch.cat([cells + 2 * self.row, row * (width + 2) + width + last]),
        )
        span = (self.grid.spread(self.remaining)[:, 0] + 2)[row]  # from the first of the two to the last
        return type(self)(
            grid,
            torch.cat([self.row, row]),
            torch.cat([self.position + 1, span * last]),
            torch.cat([self.remaining + 1, span * (1 - last)]),
            None if self.visible is None else F.pad(self.visible, (0, 2), value=True),
            self.label,
        )


@dataclass(frozen=True)
class Wanted:
    """The tokens whose logits are needed."""

    index: Tensor  # into the flat tokens, row by row
    grid: Grid

    @classmethod
    def of(cls, index: Ints, lengths: Ints, device: torch.device) -> Self:
        return cls(upload(index, device), Grid.of(count_by_row(index, lengths), device))


def count_by_row(index: Ints, lengths: Ints) -> Ints:
    """How many of these flat token indices fall in each row."""
    return np.bincount(lengths.cumsum().searchsorted(index, side="right"), minlength=len(lengths))
