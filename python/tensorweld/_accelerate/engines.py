"""All that has been compiled for one module, and the choice among it for each call."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch

from tensorweld._accelerate.hooks import keeping_stored_weights
from tensorweld._accelerate.snapshot import Reads
from tensorweld._accelerate.values import Flattener, Pattern, assemble
from tensorweld._accelerate.variant import Favourite, Function, Settings, Variant, Varying
from tensorweld._accelerate.watch import Structure, Watch
from tensorweld._core import Error, Profile
from tensorweld._pytorch.build import TorchEngine
from tensorweld._pytorch.export import TRACING
from tensorweld._pytorch.gradients import Recomputation, Tensors, autocast_state
from tensorweld._pytorch.memory import free_matmul_workspaces

# Bounds on a program that never repeats itself, as when it passes another number to every call.
_MOST_VARIANTS = 16
_MOST_STRUCTURES = 4
_MOST_SHAPES = 4096
# Set while PyTorch makes a call that is about to be compiled whole. Its accelerated parts then need no engines.
is_rehearsing = ContextVar("is_rehearsing", default=False)


@dataclass(frozen=True)
class Task:
    """A way of calling a module."""

    function: Function
    favourite: Favourite
    ignores_ones: bool = False  # Whether it is known to take the same path where a size is 1.


@dataclass
class Compiled:
    """What there is for one structure of the module. A kind of call is all of it but shapes and values."""

    structure: Structure
    variants: dict[Any, list[Variant]] = field(default_factory=dict)
    failures: dict[Any, str] = field(default_factory=dict)
    chosen: dict[Any, tuple[Variant, TorchEngine]] = field(default_factory=dict)  # By kind and shapes.
    notes: dict[Any, Any] = field(default_factory=dict)  # For the callers' use.
    is_new: bool = True  # Until it has had a call.

    def all_variants(self) -> list[Variant]:
        return [variant for variants in self.variants.values() for variant in variants]


def _rehearsed(function: Callable[..., Any], *arguments: Any) -> Any:
    token = is_rehearsing.set(True)
    try:
        return function(*arguments)
    finally:
        is_rehearsing.reset(token)


class _Call:
    def __init__(self, task: Task, forward: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        flatten = Flattener()
        self.task, self.forward = task, forward
        self.pattern: Pattern = flatten(arguments)
        self.tensors = tuple(flatten.tensors)
        self.shapes = tuple([tensor.shape for tensor in self.tensors])
        types = tuple([(tensor.dtype, tensor.device, tensor.ndim) for tensor in self.tensors])
        self.kind = task, self.pattern, types, autocast_state()


def _flat_results(results: Any, inputs: Tensors) -> list[torch.Tensor]:
    flatten = Flattener(inputs)
    flatten.opens_objects = True
    flatten(results)
    return flatten.tensors[len(inputs) :]


def _again(
    function: Function, forward: Callable[..., Any], pattern: Pattern, inputs: Tensors, weights: Tensors
) -> tuple[Tensors, Tensors]:
    return _flat_results(_rehearsed(function, forward, *assemble(pattern, inputs)), inputs), weights


class Engines:
    def __init__(
        self, module: torch.nn.Module, options: Settings, varies: bool, on_failure: Callable[[Task], None]
    ) -> None:
        self._module, self._options, self._varies, self._on_failure = module, options, varies, on_failure
        self._lock = threading.RLock()
        self._watch: Watch | None = None
        self._steady_calls = 0  # Since the module last changed.
        self._opened = weakref.WeakValueDictionary[int, Any]()  # The objects within objects that calls use, by id.
        self._recent: list[Compiled] = []  # The present structure is first.
        self.builds: list[str] = []  # The cause of each.
        self.refits = 0
        self.eager_calls: Counter[str] = Counter()  # By cause.

    def variants(self) -> list[Variant]:
        return self._recent[0].all_variants() if self._recent else []

    def notes(self) -> dict[Any, Any]:
        """A place for facts about the module, which is emptied when its structure changes."""
        with self._lock:
            self._follow()
            return self._recent[0].notes

    def run(self, task: Task, forward: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """What `task.function(forward, *arguments)` gives."""
        try:
            call = _Call(task, forward, arguments)
        except Error as error:
            self.eager_calls[str(error)] += 1
            return task.function(forward, *arguments)
        results: list[Any] = []  # PyTorch's, if it had to make the call.

        def eager() -> Any:
            results[:] = results or [task.function(forward, *arguments)]
            return results[0]

        with self._lock:
            unchecked = self._unchecked_watch(call)
            watch = unchecked or self._follow()
            self._steady_calls += 1
            chosen = self._recent[0].chosen.get((call.kind, call.shapes))
            held = watch.held_tensors() if torch.is_grad_enabled() else []
            obstacle = _gradient_obstacle(call, self._module, held) if torch.is_grad_enabled() else None
            if obstacle or chosen is None:
                chosen = obstacle or watch.obstacle or _rehearsed(self._choose, call, eager)  # type: ignore[assignment]
                watch = self._follow()
            weights = chosen[0].weights if isinstance(chosen, tuple) else None
        if isinstance(chosen, str):
            self.eager_calls[chosen] += 1
            return eager()
        variant, engine = chosen  # type: ignore[misc]
        wanted = tuple([tensor.requires_grad for tensor in held])
        if not variant.is_repeatable and (results or any(wanted)):
            self.eager_calls["it writes tensors or is partly compiled, and gradients are on"] += not results
            return eager()
        try:
            if any(wanted):
                if wanted not in variant.recomputations:  # Only PyTorch's own call tells which results are detached.
                    theirs = _flat_results(_rehearsed(eager), call.tensors)
                    variant.recomputations[wanted] = Recomputation(
                        [i for i, x in enumerate(theirs) if not x.requires_grad]
                    )
                again = functools.partial(_again, task.function, watch.pinned(forward), call.pattern)
                outputs = variant.recomputations[wanted].call(
                    engine._run, (call.tensors, False), again, call.tensors, held
                )
            else:
                outputs = engine._run(call.tensors, False)
        except Error:
            # Or else the module has changed, or another thread saw its weights change and released them.
            if variant.weights is weights and not self._was_stale(unchecked, engine):
                raise
            return self.run(task, forward, arguments)
        if self._was_stale(unchecked, engine):
            return self.run(task, forward, arguments)
        variant.note_writes()
        return assemble(variant.results, [*call.tensors, *outputs])

    def repeater(self, task: Task, forward: Callable[..., Any], arguments: tuple[Any, ...]) -> Callable[[], Any]:
        """Makes a call that `run` has made again, on the same tensors and with no look at the module.

        It gives the flat results, or None where `run` is needed.
        """
        try:
            call = _Call(task, forward, arguments)
        except Error:
            return lambda: None
        with self._lock:
            chosen = self._recent[0].chosen.get((call.kind, call.shapes))
            if chosen is None or chosen[0].state_names:
                return lambda: None
            (variant, engine), weights = chosen, chosen[0].weights

        def repeat() -> Any:
            try:
                return engine._run(call.tensors, False)
            except Error:
                if variant.weights is weights:
                    raise
                return None

        return repeat

    def profile(self, task: Task, forward: Callable[..., Any], arguments: tuple[Any, ...]) -> Profile:
        with torch.no_grad():
            self.run(task, forward, arguments)
        call = _Call(task, forward, arguments)
        with self._lock:
            self._follow()
            chosen = self._recent[0].chosen.get((call.kind, call.shapes))
            if chosen is None:
                raise Error("PyTorch runs this call, and the report says why")
            if any(port.updated for port in chosen[1]._inputs):
                raise Error("a call that writes to its arguments or buffers cannot be repeated to time it")
            return chosen[1]._profile_any(call.tensors)

    def synchronize(self) -> None:
        """Raises what the GPU found wrong in any call so far."""
        for variant in self.variants():
            for engine in variant.engines:
                engine.synchronize()

    def release_if_changed(self) -> None:
        """Keeps no weights alive that the module has let go of."""
        with self._lock:
            if self._watch and not self._watch.is_current():
                self._watch = None
                self._release(lambda _: True)

    def _release(self, is_stale: Callable[[Variant], bool]) -> None:
        for variant in filter(is_stale, self.variants()):
            variant.release()
            self._recent[0].chosen.clear()

    def _unchecked_watch(self, call: _Call) -> Watch | None:
        """The watch, if the call may be queued before most of its check, which then runs while the GPU works.

        The weights that the engine reads must be untouched, and a call that proves stale must leave no trace.
        """
        if self._steady_calls < 2 or self._watch is None or torch.is_grad_enabled():
            return None
        chosen = self._recent[0].chosen.get((call.kind, call.shapes))
        is_harmless = chosen is not None and chosen[0].is_repeatable and chosen[1].backend == "cuda"
        return self._watch if is_harmless and self._watch.is_unwritten() else None

    def _was_stale(self, unchecked: Watch | None, engine: TorchEngine) -> bool:
        if unchecked is None or (unchecked.has_same_attributes() and unchecked.has_same_tensors()):
            return False
        self._steady_calls = 0
        with contextlib.suppress(Error):  # An index may be out of range only for the old tables.
            engine.synchronize()
        return True

    def _follow(self) -> Watch:
        """Catches up with the module. Engines whose weights are stale are refitted when they are next chosen."""
        if self._watch and self._watch.is_current():
            return self._watch
        watch = Watch(self._module, self._opened)
        known = next((compiled for compiled in self._recent if compiled.structure.matches(watch.structure)), None)
        is_same = known is not None and known is self._recent[0] and not watch.obstacle
        self._release(lambda variant: not (is_same and variant.has_weights_of(watch)))
        others = [each for each in self._recent if each is not known and each.structure.has_modules_of(watch.structure)]
        self._recent = [known or Compiled(watch.structure), *others][:_MOST_STRUCTURES]
        self._watch, self._steady_calls = watch, 0
        return watch

    def _choose(self, call: _Call, eager: Callable[[], Any]) -> tuple[Variant, TorchEngine] | str:
        """The engine for a call of a new shape, or why there is none."""
        compiled = self._recent[0]
        if failure := compiled.failures.get(call.kind):
            return failure
        chosen = next(filter(None, (self._try(v, call, eager) for v in compiled.variants.get(call.kind, []))), None)
        if chosen is None:
            if len(compiled.all_variants()) + len(compiled.failures) >= _MOST_VARIANTS:
                return f"it has been traced {_MOST_VARIANTS} times, for other constants, dtypes or shapes"
            is_new, compiled.is_new = compiled.is_new, False
            if is_new and len(self._recent) == _MOST_STRUCTURES:
                return "its attributes keep changing"
            if not self._rehearse(eager):
                return "its calls change its attributes"
            compiled = self._recent[0]
            try:
                chosen = self._trace(call, eager)
            except Error as error:
                return self._give_up(call, error)
            free_matmul_workspaces()  # Those of the rehearsal.
        if len(compiled.chosen) >= _MOST_SHAPES:
            compiled.chosen.clear()
        compiled.chosen[call.kind, call.shapes] = chosen
        return chosen

    def _rehearse(self, eager: Callable[[], Any]) -> bool:
        """Whether PyTorch's call leaves the module as it was.

        That call raises its own errors for bad arguments, lets lazy layers set themselves up, and shows which objects
        are worth watching.
        """
        before, compiled = self._follow(), self._recent[0]
        with keeping_stored_weights(before.modules), Reads(before) as reads:
            eager()
        is_same = not self._follow().obstacle and self._recent[0] is compiled and before.has_same_tensors()
        if reads.objects:
            self._opened |= reads.objects
            self._release(lambda _: True)
            self._watch, self._recent = None, self._recent[1:]
            self._follow()
        return is_same and reads.has_same_attributes() and reads.has_same_tensors()

    def _try(self, variant: Variant, call: _Call, eager: Callable[[], Any]) -> tuple[Variant, TorchEngine] | None:
        known, is_stale = variant.engine_for(call.shapes), variant.weights is None
        if (known is None and variant.engines) or not variant.holds_for(self._follow()):
            return None
        engine = variant.load(self._follow(), known)
        if engine is known:
            self.refits += is_stale
        else:
            self.builds.append("its weights changed, and its engine cannot be refitted")
        if not engine._takes(call.shapes):
            return None
        ones = variant.varying_ones(call.shapes)
        if any(ones) and not call.task.ignores_ones and ones not in variant.holds_at:
            variant.holds_at[ones] = variant.is_repeatable and agree(
                engine(*call.tensors), _flat_results(eager(), call.tensors)
            )
        return (variant, engine) if variant.holds_at.get(ones, True) else None

    def _trace(self, call: _Call, eager: Callable[[], Any]) -> tuple[Variant, TorchEngine]:
        """The most general trace that serves the call."""
        compiled, watch = self._recent[0], self._follow()
        cause = self._cause(call)
        attempts = list(Varying) if self._varies else [Varying.NONE]
        if any(False in variant.holds_at.values() for variant in compiled.variants.get(call.kind, [])):
            attempts = attempts[-2:]
        if call.shapes and call.shapes[0][:1] == (0,):  # A size that varies is at least 1.
            attempts = [Varying.NONE]
        if not any(1 in shape for shape in call.shapes) and len(attempts) == len(Varying):
            attempts.remove(Varying.ABOVE_ONE)
        for varying in attempts:
            try:
                with TRACING:
                    variant = Variant(
                        watch,
                        call.forward,
                        call.task.function,
                        call.pattern,
                        call.tensors,
                        varying,
                        self._options,
                        call.task.favourite,
                    )
            except Error:
                if varying is Varying.NONE:
                    raise
                cause += "; its sizes cannot vary" * (varying is attempts[0])
                continue
            self.builds.append(cause + "; the GPU has no room to prepare its weights" * variant.lacks_room)
            compiled.variants.setdefault(call.kind, []).append(variant)
            if chosen := self._try(variant, call, eager):
                return chosen
            variant.release()
            cause = "it treats a size of 1 differently"
        raise Error("its engine does not take the shapes that it was built for")

    def _cause(self, call: _Call) -> str:
        compiled = self._recent[0]
        if not all(variant.holds_for(self._follow()) for variant in compiled.variants.get(call.kind, [])):
            return "a tensor that it reads as a number changed"
        if call.kind in compiled.variants:
            return f"no engine takes the shapes {', '.join(str(list(shape)) for shape in call.shapes[:4])}"
        if compiled.variants:
            return "a call with other arguments, constants or dtypes"
        return "its layers, attributes or dtypes changed" if self.builds else "the first call"

    def _give_up(self, call: _Call, error: Error) -> str:
        if not self._options.allows_fallback:
            raise error
        reason = self._recent[0].failures[call.kind] = str(error).strip().partition("\n")[0]
        warnings.warn(f"tensorweld leaves {type(self._module).__name__}.forward to PyTorch: {reason}", stacklevel=2)
        self._on_failure(call.task)
        return reason


def _gradient_obstacle(call: _Call, module: torch.nn.Module, held: Tensors) -> str | None:
    """Why gradients are likely to be wanted, or could not be worked out later."""
    if module.training or any(tensor.requires_grad for tensor in call.tensors):
        return "gradients are on, in training mode or for an input; use eval() and torch.no_grad()"
    if any(tensor._backward_hooks for tensor in held):  # A second call would run them twice.
        return "gradients are on, and a parameter has hooks on its own; use torch.no_grad()"
    return None


def agree(ours: Sequence[torch.Tensor], theirs: Sequence[torch.Tensor]) -> bool:
    """Whether they have half of their digits in common."""
    if [x.shape for x in ours] != [x.shape for x in theirs]:
        return False
    # On a GPU, float32 may be TF32, which has the digits of float16.
    floats = [torch.half if x.is_cuda and x.dtype == torch.float else x.dtype for x in ours if x.is_floating_point()]
    tolerance = max((math.sqrt(torch.finfo(dtype).eps) for dtype in floats), default=0)
    pairs = (
        (a.double().nan_to_num(0, 0, 0), b.detach().double().nan_to_num(0, 0, 0))
        for a, b in zip(ours, theirs, strict=True)
    )
    return all((a - b).norm() <= tolerance * b.norm() for a, b in pairs)
