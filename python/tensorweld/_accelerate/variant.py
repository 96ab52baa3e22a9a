"""One trace of a module, and the engines built from it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from tensorweld._accelerate import stamps
from tensorweld._accelerate.hooks import twin_of
from tensorweld._accelerate.values import Flattener, Pattern, assemble
from tensorweld._accelerate.watch import Watch
from tensorweld._core import Error
from tensorweld._pytorch import memory
from tensorweld._pytorch.assignments import Attributes
from tensorweld._pytorch.build import TorchEngine, Weights
from tensorweld._pytorch.gradients import Recomputation
from tensorweld._pytorch.pipeline import Compilation, Limits, Options, Shapes, capture
from tensorweld._pytorch.refusals import layer_name
from tensorweld._pytorch.tensors import identity

# Takes a module's own forward, and then the arguments of a call.
Function = Callable[..., Any]


# Each doubling of the rows beyond 64 takes further kernels. The general engine decodes larger batches.
_MOST_DECODED_ROWS = 256


@dataclass(frozen=True)
class Settings(Options):
    borrows_weights: bool = True
    copy_weights: bool | None = None
    kept_modules: tuple[torch.nn.Module, ...] = ()  # In float32.


class Favourite(Enum):
    """The shapes that get engines of their own beside the general one."""

    NONE = auto()
    FIRST_CALL = auto()
    ONE_TOKEN = auto()  # For one row, and for a batch. The first tensor is [rows, tokens].
    RARE = auto()  # None, and its calls are too few to deserve a copy of the weights.


class Varying(Enum):
    """The sizes that a trace lets vary."""

    ALL = auto()
    ABOVE_ONE = auto()
    NONE = auto()


class _ValueReads(torch.overrides.TorchFunctionMode):
    """Tracing has the real values of tensors that are neither parameters nor buffers, and keeps those that are read.

    Any operator may take a tensor of one element as a number.
    """

    def __init__(self) -> None:
        super().__init__()
        self.tensors: list[torch.Tensor] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for argument in (*args, *(kwargs or {}).values()):
            for x in argument if type(argument) in (list, tuple) else (argument,):
                if type(x) in (torch.Tensor, torch.nn.Parameter) and (
                    function is torch.Tensor.tolist or x.numel() == 1
                ):
                    self.tensors.append(x)
        return function(*args, **(kwargs or {}))


class _Flat(torch.nn.Module):
    """A call of `function` with flat tensors for arguments and results."""

    def __init__(
        self,
        model: torch.nn.Module,
        function: Function,
        arguments: Pattern,
        note: Callable[..., None],
        reads: _ValueReads,
    ) -> None:
        super().__init__()
        self.model = model
        self._call = lambda: (function, arguments, note, reads)  # Hidden from export, which walks attributes.

    def _get_name(self) -> str:
        return self.model._get_name()

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        function, pattern, note_results, reads = self._call()
        arguments, attributes = assemble(pattern, tensors), Attributes(self.model)
        with reads:
            results = function(self.model.forward, *arguments)
        if assignment := next(attributes.assigned(), None):
            raise Error(f"it assigns the attribute '{assignment.path}'")
        flatten = Flattener(tensors)
        if flatten(arguments) != pattern:
            raise Error("it changes a list or a dict that it is given")
        flatten.opens_objects = True
        note_results(flatten(results))
        return tuple(flatten.tensors[len(tensors) :])


def _name_layers(program: ExportedProgram) -> set[str]:
    """Gives them the names that they have in the model, and not in `_Flat`."""
    graphs = [part.graph for part in program.graph_module.modules() if isinstance(part, torch.fx.GraphModule)]
    nodes = [node for graph in graphs for node in graph.nodes if node.meta.get("nn_module_stack")]
    for node in nodes:
        stack = node.meta["nn_module_stack"].items()
        node.meta["nn_module_stack"] = {key: (path.partition(".")[2], kind) for key, (path, kind) in stack}
    return set(map(layer_name, nodes))


class Variant:
    """It holds the module's tensors only while its engines do, so that a module can leave the GPU."""

    def __init__(
        self,
        watch: Watch,
        forward: Callable[..., Any],
        function: Function,
        arguments: Pattern,
        example: tuple[Any, ...],
        varying: Varying,
        options: Settings,
        favourite: Favourite,
    ) -> None:
        root, noted, reads = watch.modules[0], list[Pattern](), _ValueReads()
        flat = _Flat(twin_of(root, forward), function, arguments, noted.append, reads)
        dynamic_shapes: Any = varying is Varying.ALL or None
        if varying is Varying.ABOVE_ONE:
            dynamic_shapes = (tuple({i: Dim.AUTO for i, size in enumerate(x.shape) if size > 1} for x in example),)
        with stamps.only_reading(watch.tensors):
            program, convention = capture(flat, example, None, dynamic_shapes)
            layers = _name_layers(program)
            kept = [name for name, part in root.named_modules() if part in options.kept_modules and name in layers]
            self._compilation = Compilation(program, convention, replace(options, keep_float32=kept))
            device = torch.device(options.for_build(self._compilation.traced).device)
            places = {identity(tensor): place for place, tensor in enumerate(watch.tensors)}
            read = {places.get(identity(tensor)) for tensor in reads.tensors}
            self._read_values = {place: watch.tensors[place].clone() for place in read if place is not None}
            stored = self._compilation.take_weights()
            self._places = {name: places[identity(x)] for name, x in stored.items() if identity(x) in places}
            self._constants = {name: x.detach().clone() for name, x in stored.items() if name not in self._places}
        self._constant_stamps = {name: stamps.stamp(constant) for name, constant in self._constants.items()}
        self.results, self._varying = noted[-1], self._compilation.varying_axes()
        self.engines: list[TorchEngine] = []  # The most special is first.
        self.weights: Weights | None = None  # What the loaded engines have.
        self._loaded: list[TorchEngine] = []  # An engine takes memory only once it is used.

        can_choose = memory.can_read_in_place(watch.tensors, device)
        self.lacks_room = can_choose and not memory.has_room_for_copies(watch.tensors, device)
        wants_copies = options.copy_weights
        if wants_copies is None:
            wants_copies = not memory.is_stored_narrow(watch.tensors)
        self._may_copy = not can_choose or (wants_copies and not self.lacks_room)
        self._are_live = not self._may_copy
        if can_choose and options.copy_weights is None:
            self._are_live |= self._needs_no_copies(favourite, watch, options)

        general = self._build(watch, (), self._are_live)
        self.engines = [general]
        if general.backend == "cuda" and not self._loaded:
            self._specialise(watch, favourite, [x.shape for x in example])
        self.state_names = general._state_names
        # Whether a second run of a call would change nothing, not even the random numbers that follow.
        self.is_repeatable = not any(each.updated for each in general._inputs) and not general.report().fallback_ops
        # By where a call has sizes of 1: whether it gives PyTorch's results, although it was traced at 2.
        self.holds_at: dict[tuple[bool, ...], bool] = {}
        self.recomputations: dict[tuple[bool, ...], Recomputation] = {}  # By the tensors that want gradients.

    def _needs_no_copies(self, favourite: Favourite, watch: Watch, options: Settings) -> bool:
        """Whether the general engine reads the weights in place although there is room."""
        if favourite is Favourite.FIRST_CALL:
            return not options.precision and memory.gains_little_from_copies(self._compilation.traced, watch.tensors)
        return favourite is Favourite.RARE or (favourite is Favourite.ONE_TOKEN and self._varying[0][1])

    def _specialise(self, watch: Watch, favourite: Favourite, shapes: Shapes) -> None:
        """Adds engines whose kernels know some of the sizes. They need no further trace."""
        if favourite is Favourite.FIRST_CALL and any(map(any, self._varying)):
            self.engines.insert(0, self._build(watch, shapes, self._are_live))
        if favourite is not Favourite.ONE_TOKEN:
            return
        rows_vary, tokens_vary = self._varying[0][:2]
        if rows_vary and tokens_vary and self._may_copy:
            self.engines.insert(0, self._build(watch, [[(1, max(_MOST_DECODED_ROWS, shapes[0][0])), 1]], False))
        if (rows_vary or tokens_vary or self._are_live) and (rows_vary or shapes[0][0] == 1):
            single = self._build(watch, [[1, 1], *([1][: len(shape)] for shape in shapes[1:])], False)
            if self._may_copy or self._copies_little(watch, single):
                self.engines.insert(0, single)

    def _copies_little(self, watch: Watch, engine: TorchEngine) -> bool:
        """One row's kernels read most models' weights in place."""
        try:
            with stamps.only_reading(watch.tensors):
                engine._refit(self._weights(watch))
            return 16 * engine.report().weight_bytes < memory.bytes_of(watch.tensors)
        except Error:  # The GPU is full.
            return False
        finally:
            engine._release()

    def engine_for(self, shapes: Shapes) -> TorchEngine | None:
        return next((engine for engine in self.engines if engine._takes(shapes)), None)

    def varying_ones(self, shapes: Shapes) -> tuple[bool, ...]:
        pairs = (
            pair for axes, shape in zip(self._varying, shapes, strict=True) for pair in zip(axes, shape, strict=True)
        )
        return tuple(varies and size == 1 for varies, size in pairs)

    def holds_for(self, watch: Watch) -> bool:
        """Whether the tensors that the model read as Python numbers still have those values."""
        return all(torch.equal(watch.tensors[place], values) for place, values in self._read_values.items())

    def has_weights_of(self, watch: Watch) -> bool:
        return (
            (weights := self.weights) is not None
            and self.holds_for(watch)
            and all(
                weights.tensors[name].is_set_to(watch.tensors[place])
                and (name in self.state_names or weights.stamps[name] == watch.stamps[place])
                for name, place in self._places.items()
            )
        )

    def _weights(self, watch: Watch) -> Weights:
        self.weights = self.weights or Weights(
            {name: watch.tensors[place] for name, place in self._places.items()} | self._constants,
            {name: watch.stamps[place] for name, place in self._places.items()} | self._constant_stamps,
        )
        return self.weights

    def _build(self, watch: Watch, limits: Limits, are_live: bool) -> TorchEngine:
        with stamps.only_reading(watch.tensors):
            engine = self._compilation.build(replace(self._weights(watch), are_live=are_live), limits)
        if engine.backend == "cpu" or not engine._release():
            self._loaded.append(engine)
        return engine

    def load(self, watch: Watch, engine: TorchEngine | None) -> TorchEngine:
        """Gives an engine the module's weights. If it cannot take them, a new general engine replaces all."""
        if engine is not None and engine in self._loaded:
            return engine
        with stamps.only_reading(watch.tensors):
            if engine is not None and engine._refit(self._weights(watch)):
                self._loaded.append(engine)
                return engine
        self._loaded = []
        self.engines = [self._build(watch, (), self._are_live)]
        return self.load(watch, self.engines[0])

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
