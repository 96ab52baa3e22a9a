"""Sizes that depend on data, which PyTorch calls unbacked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch

from tensorweld._core import Size
from tensorweld._pytorch.sizes import _TYPICAL_COUNT, Sizes

# Stands for no bound, as Size::kUnbounded does.
_FARTHEST = 2**62


class DataSizes(Sizes):
    """Also names the integers that no input's shape tells. The front end gives each its meaning where it arises."""

    def __init__(self, ranges: Mapping[Any, Any], inputs: Sequence[Any]) -> None:
        super().__init__(ranges, inputs)
        self._traced_ranges: Mapping[Any, Any] = {}
        self._forgotten: dict[Any, list[Any]] = {}  # What PyTorch asserts of the ranges that do not hold.

    def convert(self, size: int | torch.SymInt | torch.SymBool) -> Size:
        """A truth value is 0 or 1."""
        if isinstance(size, int):
            return Size(int(size))
        self._traced_ranges = size.node.shape_env.var_to_range
        return self._truth(size.node.expr) if isinstance(size, torch.SymBool) else super().convert(size)

    def forget_range(self, size: int | torch.SymInt) -> None:
        """Lets a size be anything from 0 up, although its operator has told PyTorch otherwise."""
        if isinstance(size, torch.SymInt) and (symbol := size.node.expr).is_Symbol and symbol not in self._symbols:
            bounds = self._ranges.get(symbol) or size.node.shape_env.var_to_range[symbol]
            self._forgotten[symbol] = [symbol >= bounds.lower, symbol <= bounds.upper]

    def must_check(self, value: Any) -> bool:
        """Whether it is a truth value about integers, some of which depend on data."""
        if isinstance(value, torch.SymBool) and any(value.node.expr in facts for facts in self._forgotten.values()):
            return False
        symbols = value.node.expr.free_symbols if isinstance(value, torch.SymBool) else set()
        return all(symbol.is_integer for symbol in symbols) and not symbols <= self._symbols.keys()

    def behind(self, value: int | torch.SymInt | torch.SymBool) -> Size:
        """The integer that `item` gives. PyTorch writes a truth value as a comparison of one."""
        if isinstance(value, torch.SymBool) and (symbols := value.node.expr.free_symbols):
            return self.convert(value.node.shape_env.create_symintnode(*symbols, hint=None))
        return self.convert(value)

    def _truth(self, fact: Any) -> Size:
        return Size(int(bool(fact))) if fact in (sympy.true, sympy.false) else super()._truth(fact)

    def _expression(self, expression: Any) -> Size:
        if not (expression.is_Symbol and expression.is_integer) or expression in self._symbols:
            return super()._expression(expression)
        bounds = self._ranges.get(expression) or self._traced_ranges.get(expression)
        if bounds is None:
            return super()._expression(expression)
        least, most = int(max(bounds.lower, -_FARTHEST)), int(min(bounds.upper, _FARTHEST))
        if expression in self._forgotten:
            least, most = 0, _FARTHEST
        return Size.symbol(str(expression), least, most, min(max(_TYPICAL_COUNT, least), most))
