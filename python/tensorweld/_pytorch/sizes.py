"""PyTorch's symbolic sizes as the compiler's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from tensorweld._core import Size

_FOLDS: dict[str, Callable[[Size, Size], Size]] = {
    "Add": Size.add,
    "Mul": Size.mul,
    "FloorDiv": Size.floor_div,
    "CleanDiv": Size.floor_div,
    "Mod": Size.mod,
    "PythonMod": Size.mod,
    "Min": Size.min,
    "Max": Size.max,
}


class UnsupportedSizeError(Exception):
    """An operator gives a size that the compiler cannot express."""


def _as_fraction(real: Any) -> tuple[Any, Any]:
    """The numerator and denominator of a real expression in integers."""
    exact = real.replace(lambda e: type(e).__name__ == "ToFloat", lambda e: e.args[0])
    exact = exact.replace(lambda e: type(e).__name__.endswith("TrueDiv"), lambda e: e.args[0] / e.args[1])
    # Only what a float holds exactly rounds as the fraction does.
    exact = exact.replace(lambda e: e.is_Float and (e * 1024) % 1 == 0, sympy.Rational)
    numerator, denominator = sympy.together(exact).as_numer_denom()
    return numerator, denominator


class Sizes:
    def __init__(self, program: ExportedProgram) -> None:
        self._ranges = program.range_constraints
        self._symbols: dict[Any, Size] = {}

    def declare(self, size: int | torch.SymInt) -> None:
        """Notes the size of an input's axis. Only these define symbols."""
        if isinstance(size, int) or len(size.node.expr.free_symbols) != 1:
            return
        (symbol,) = size.node.expr.free_symbols
        bounds = self._ranges.get(symbol) or size.node.shape_env.var_to_range[symbol]
        # PyTorch traces every size as if it were at least 2, and lets such a program take 1.
        least = 1 if bounds.lower == 2 else int(bounds.lower)
        most = int(bounds.upper) if bounds.upper.is_Integer else None
        (example,) = (
            sympy.solve(size.node.expr - size.node.hint, symbol) if size.node.expr != symbol else [size.node.hint]
        )
        self._symbols.setdefault(symbol, Size.symbol(str(symbol), least, most, int(example)))

    def convert(self, size: int | torch.SymInt) -> Size:
        return Size(size) if isinstance(size, int) else self._expression(size.node.expr)

    def _expression(self, expression: Any) -> Size:
        kind = type(expression).__name__
        if expression.is_Integer:
            return Size(int(expression))
        if expression.is_Symbol:
            if expression not in self._symbols:
                raise UnsupportedSizeError("it gives a size or a number that depends on the data")
            return self._symbols[expression]
        if kind in _FOLDS:
            return functools.reduce(_FOLDS[kind], map(self._expression, expression.args))
        if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
            return functools.reduce(Size.mul, [self._expression(expression.base)] * int(expression.exp))
        if kind in ("TruncToInt", "FloorToInt", "CeilToInt"):
            top, bottom = _as_fraction(expression.args[0])
            return self._expression(top + bottom - 1 if kind == "CeilToInt" else top).floor_div(
                self._expression(bottom)
            )
        raise UnsupportedSizeError(f"it gives a size with {expression} in it, which is not supported")
