"""An engine that needs no torch: that of an ONNX model, or of a file."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from tensorweld import _arrays, _core
from tensorweld._engine import Engine
from tensorweld._nesting import SavedConvention


class FlatConvention:
    """Tensors by position or by name in; one tensor, or a tuple of several, out."""

    has_flat_inputs = True

    def __init__(self, inputs: list[Any], outputs: list[Any]) -> None:
        self.inputs, self.outputs = inputs, outputs
        self.has_single_output = len(outputs) == 1
        self._names = [info.name for info in inputs]

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        rest = self._names[len(args) :]
        if len(args) > len(self._names) or kwargs.keys() != set(rest):
            came = f"{len(args)} positional" + (f" and {', '.join(kwargs)}" if kwargs else "")
            raise _core.Error(f"expected {len(self._names)} arguments ({', '.join(self._names)}), got {came}")
        return [*args, *(kwargs[name] for name in rest)]

    def assemble(self, results: Sequence[Any]) -> Any:
        return results[0] if self.has_single_output else tuple(results)


class StandaloneEngine(Engine):
    """It gives the kind of tensor that it is given: NumPy's, torch's or another library's that speaks DLPack."""

    def __init__(self, built: _core.Built, convention: str = "") -> None:
        _core.Caller.__init__(self, built)
        ports = self._inputs, self._outputs
        self._convention = SavedConvention(convention, *ports) if convention else FlatConvention(*ports)
        self._access = None

    def _source(self) -> _core.EngineSource:
        return _core.source_of(self, None, [])

    def _run_any(self, values: Sequence[Any]) -> list[Any]:
        if self._goes_through_torch(values):
            return super()._run_any(values)
        example = next((value for value in values if not _arrays.is_numpy(value)), None)
        results = self._run_arrays(self._prepared(values), example is None)
        if example is None:
            return list(map(_arrays.with_dtype, results, self._convention.outputs))
        return _arrays.like(example, results)

    def _profile_any(self, values: Sequence[Any]) -> _core.Profile:
        if self._goes_through_torch(values):
            return super()._profile_any(values)
        return self._profile_arrays(self._prepared(values))

    def _prepared(self, values: Sequence[Any]) -> list[Any]:
        return list(map(_arrays.prepare, values, self._convention.inputs))

    def _goes_through_torch(self, values: Sequence[Any]) -> bool:
        """Whether any value is torch's. The first such call opens the C++ path that later ones take directly."""
        torch = sys.modules.get("torch")
        if torch is None or not any(isinstance(value, torch.Tensor) for value in values):
            return False
        if self._access is None:
            from tensorweld._pytorch.tensors import TorchAccess

            access, convention = TorchAccess(torch.device(self._device)), self._convention
            # As for a model on the host, the results are on the GPU if an input is.
            inputs, outputs = [access.host] * len(convention.inputs), [access.host] * len(convention.outputs)
            self._use_torch(access, inputs, outputs, [], convention.has_flat_inputs, convention.has_single_output)
            self._access = access
        return True
