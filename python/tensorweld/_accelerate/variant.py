"""One trace of a module, and the engines built from it."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import torch
from torch.export import Dim

from tensorweld._accelerate import stamps
from tensorweld._accelerate.hooks import twin_of
from tensorweld._accelerate.values import Flattener, Pattern, assemble
from tensorweld._accelerate.watch import Watch
from tensorweld._core import Error
from tensorweld._pytorch.build import TorchEngine, Weights
from tensorweld._pytorch.pipeline import Compilation, Options, Shapes, capture
from tensorweld._pytorch.tensors import identity

# Takes a module's own forward, and then the arguments of a call.
Function = Callable[..., Any]


class Varying(Enum):
    """The sizes that a trace lets vary."""

    ALL = auto()
    ABOVE_ONE = auto()
    NONE = auto()


class _Flat(torch.nn.Module):
    """A call of `function` with flat tensors for arguments and results."""

    def __init__(
        self, model: torch.nn.Module, forward: str, function: Function, arguments: Pattern, note: Callable[..., None]
    ) -> None:
        super().__init__()
        self.model = model
        self._call = lambda: (forward, function, arguments, note)  # Hidden from export, which walks attributes.

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        forward, function, pattern, note_results = self._call()
        arguments = assemble(pattern, tensors)
        results = function(getattr(self.model, forward), *arguments)
        flatten = Flattener(tensors)
        if flatten(arguments) != pattern:
            raise Error("it changes a list or a dict that it is given")
        flatten.opens_objects = True
        note_results(flatten(results))
        return tuple(flatten.tensors[len(tensors) :])


class Variant:
    """It holds the module's tensors only while its engines do, so that a module can leave the GPU."""

    def __init__(
        self,
        watch: Watch,
        function: Function,
        arguments: Pattern,
        example: list[Any],
        varying: Varying,
        options: Options,
        are_live: bool,
    ) -> None:
        root, noted = watch.modules[0], list[Pattern]()
        forward = "_old_forward" if hasattr(root, "_hf_hook") else "forward"
        flat = _Flat(twin_of(root), forward, function, arguments, noted.append)
        dynamic_shapes: Any = varying is Varying.ALL or None
        if varying is Varying.ABOVE_ONE:
            dynamic_shapes = (tuple({i: Dim.AUTO for i, size in enumerate(x.shape) if size > 1} for x in example),)
        with stamps.only_reading(watch.tensors):
            self._compilation = Compilation(*capture(flat, tuple(example), None, dynamic_shapes), options)
            places = {identity(tensor): place for place, tensor in enumerate(watch.tensors)}
            stored = self._compilation.take_weights()
            self._places = {name: places[identity(x)] for name, x in stored.items() if identity(x) in places}
            self._constants = {name: x.detach().clone() for name, x in stored.items() if name not in self._places}
        self._constant_stamps = {name: stamps.stamp(constant) for name, constant in self._constants.items()}
        self.results, self._varying = noted[-1], self._compilation.varying_axes()
        self.engines: list[TorchEngine] = []  # The most special is first.
        self.weights: Weights | None = None  # What the loaded engines have.
        self._are_live = are_live
        self._loaded: list[TorchEngine] = []  # An engine takes memory only once it is used.

        general = self.load(watch, None)
        self.state_names = general._state_names
        # Whether a second run of a call would change nothing, not even the random numbers that follow.
        self.is_repeatable = not any(each.updated for each in general._inputs) and not general.report().fallback_ops
        # By where a call has sizes of 1: whether it gives PyTorch's results, although it was traced at 2.
        self.holds_at: dict[tuple[bool, ...], bool] = {}

    def specialise(self, watch: Watch, shapes: Shapes, first_call: Shapes) -> None:
        """Adds an engine for these shapes alone, whose kernels know them. It needs no further trace."""
        fixes_any = any(any(axes[: len(shape)]) for axes, shape in zip(self._varying, shapes, strict=True))
        if fixes_any and self.engines[0].backend != "cpu" and self.engines[0]._release():
            with stamps.only_reading(watch.tensors):
                special = self._compilation.build(self.weights, shapes)
            self.engines.insert(0, special)
            self._loaded = [special]
            if not special._takes(first_call):
                special._release()
                self._loaded = []

    def engine_for(self, shapes: Shapes) -> TorchEngine | None:
        return next((engine for engine in self.engines if engine._takes(shapes)), None)

    def varying_ones(self, shapes: Shapes) -> tuple[bool, ...]:
        pairs = (
            pair for axes, shape in zip(self._varying, shapes, strict=True) for pair in zip(axes, shape, strict=True)
        )
        return tuple(varies and size == 1 for varies, size in pairs)

    def has_weights_of(self, watch: Watch) -> bool:
        return (weights := self.weights) is not None and all(
            weights.tensors[name].is_set_to(watch.tensors[place])
            and (name in self.state_names or weights.stamps[name] == watch.stamps[place])
            for name, place in self._places.items()
        )

    def load(self, watch: Watch, engine: TorchEngine | None) -> TorchEngine:
        """Gives an engine the module's weights. If it cannot take them, a new general engine replaces all."""
        if engine is not None and engine in self._loaded:
            return engine
        weights = self.weights or Weights(
            {name: watch.tensors[place] for name, place in self._places.items()} | self._constants,
            {name: watch.stamps[place] for name, place in self._places.items()} | self._constant_stamps,
            self._are_live,
        )
        with stamps.only_reading(watch.tensors):
            if engine is None or not engine._refit(weights):
                engine = self._compilation.build(weights)
                self.engines, self._loaded = [engine], []
        self.weights = weights
        self._loaded.append(engine)
        return engine

    def release(self) -> None:
        """Lets go of the weights, and of all memory on a GPU."""
        self.weights = None
        if not all(engine._release() for engine in self._loaded):
            self.engines = []
        self._loaded = []

    def note_writes(self) -> None:
        """Engines write through bare addresses. Asking for one tells PyTorch, and so the variants that only read."""
        for name in self.state_names if self.weights else ():
            self.weights.tensors[name].data_ptr()  # type: ignore[union-attr]
