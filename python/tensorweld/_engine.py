"""The engine as Python sees it. Calls with a flat list of tensors never leave its C++ base class."""

from __future__ import annotations

import functools
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tensorweld import _arrays, _core
from tensorweld._pickling import reduce_engine

if TYPE_CHECKING:
    from tensorweld._pytorch.convention import Convention
    from tensorweld._pytorch.tensors import TorchAccess


def add_up(total: _core.Report, parts: Sequence[_core.Report]) -> None:
    """Gives a report the sums of the figures of others."""
    for name in ("weight_bytes", "arena_bytes", "build_seconds"):
        setattr(total, name, sum(getattr(part, name) for part in parts))
    for name in ("captures", "copies", "synchronizations"):
        setattr(total, name, dict(sum((Counter(getattr(part, name)) for part in parts), Counter())))


class Engine(_core.Caller):
    """A compiled model. Call it as the model is called, with torch tensors or NumPy arrays."""

    _access: Any
    _convention: Any
    _fallback_ops: Sequence[str] = ()

    def __init__(self, built: _core.Built, access: TorchAccess, convention: Convention, state: list[Any]) -> None:
        super().__init__(
            built,
            access,
            [port.device for port in convention.inputs],
            [port.device for port in convention.outputs],
            state,
            convention.has_flat_inputs,
            convention.has_single_output,
        )
        self._access, self._convention, self._state = access, convention, state

    @property
    def inputs(self) -> list[_core.TensorInfo]:
        """The names, dtypes and shapes of the tensors that it takes."""
        self._require_whole("lists its tensors")
        return self._inputs[: len(self._convention.inputs)]

    @property
    def outputs(self) -> list[_core.TensorInfo]:
        """Those of the tensors that it gives."""
        self._require_whole("lists its tensors")
        return self._outputs

    @property
    def input_names(self) -> list[str]:
        """The keys that `run` takes."""
        return [port.name for port in self._convention.inputs]

    @property
    def output_names(self) -> list[str]:
        """The keys that `run` gives."""
        return [port.name for port in self._convention.outputs]

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Calls the engine with tensors by name, and gives its outputs by name."""
        if set(inputs) != set(self.input_names):
            raise _core.Error(f"expected the inputs {self.input_names}, got {list(inputs)}")
        return dict(zip(self.output_names, self._run_any([inputs[name] for name in self.input_names]), strict=True))

    def profile(self, /, *args: Any, **kwargs: Any) -> _core.Profile:
        """Makes a call, waits for it, and gives the time of each step."""
        return self._profile_any(self._convention.flatten(args, kwargs))

    def verify(
        self, /, *args: Any, rtol: float | None = None, reproducer: str | os.PathLike[str] | None = None, **kwargs: Any
    ) -> _core.Verification:
        """Compares a call with the CPU, and names the first kernel that departs from it or gives NaN.

        It runs a copy of the engine, so neither the inputs nor the state change.

        Args:
            rtol: The tolerance, as a share of a tensor's largest value. By default it follows the dtypes.
            reproducer: Where to save that kernel's part of the model and its operands, as .weld and .safetensors.
        """
        values = self._convention.flatten(args, kwargs)
        on_host = [value.detach().cpu() if hasattr(value, "detach") else value for value in values]
        return _core.verify(self, self._source(), list(map(_arrays.prepare, on_host, self.inputs)), rtol, reproducer)

    def save(self, path: str | os.PathLike[str], *, architectures: Sequence[str] = ()) -> None:
        """Writes a .weld file, atomically: the graph, the weights, the present state and the kernels.

        A path that ends in .onnx gets the graph and the weights as an ONNX model instead.

        Args:
            architectures: Further GPUs to build kernels for, such as `["sm_80", "sm_89"]`. They need not be here.
        """
        names = [architectures] if isinstance(architectures, str) else [str(name) for name in architectures]
        self._source().write(path, names)

    def _require_whole(self, what: str) -> None:
        if left := self._fallback_ops:
            raise _core.Error(f"only an engine that is compiled whole {what}, and PyTorch runs {', '.join(left)}")

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_engine(self)

    def _source(self) -> _core.EngineSource:
        self._require_whole("can be saved or verified")
        from tensorweld._pytorch import saving

        orders = [info.order for info in self._inputs[len(self._convention.inputs) :]]
        self.synchronize()
        state = list(map(saving.state_bytes, self._state, orders))
        return _core.source_of(self, saving.describe(self._convention), state)

    def _profile_any(self, values: Sequence[Any]) -> _core.Profile:
        return self._profile(*self._access.as_tensors(values, self.input_names))

    def _run_any(self, values: Sequence[Any]) -> list[Any]:
        tensors, are_arrays = self._access.as_tensors(values, self.input_names)
        written = [i for i in self._access.copied_arrays(values) if self._may_write(i, values[i])]
        results = self._access.refusing_gradients(functools.partial(self._run, tensors, are_arrays), tensors)
        for i in written:
            values[i][...] = tensors[i].numpy()
        return self._access.as_arrays(results, self.output_names) if are_arrays else results

    def _may_write(self, index: int, array: Any) -> bool:
        if self._fallback_ops:
            return bool(array.flags.writeable)
        info = self._inputs[index]
        if info.updated and not array.flags.writeable:
            raise _core.Error(f"input '{info.name}': the model writes to it, but it is read-only")
        return bool(info.updated)

    def _call_nested(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._assemble(self._run_any(self._convention.flatten(args, kwargs)))

    def _assemble(self, results: list[Any]) -> Any:
        return self._convention.assemble(results)
