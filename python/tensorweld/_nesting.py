"""How a saved model's tensors are nested in its arguments and its result. The description is JSON, and names no class.

A tree is `{"tensor": index}`, `{"value": constant}`, or `{"kind": ..., "keys": [...], "children": [trees]}`.
"""

from __future__ import annotations

import json
from collections import namedtuple
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tensorweld._core import Error

Tree = dict[str, Any]


class Record(dict[str, Any]):
    """Stands for an object with named fields, such as a dataclass or an output of transformers."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, key: Any) -> Any:
        return tuple(self.values())[key] if isinstance(key, int | slice) else super().__getitem__(key)


def _tensors_of(tree: Tree) -> Iterator[int]:
    if "tensor" in tree:
        yield tree["tensor"]
    elif "value" not in tree:
        for _, child in zip(tree["keys"], tree["children"], strict=True):
            yield from _tensors_of(child)


def _is_same(value: Any, expected: Any) -> bool:
    return type(value) is type(expected) and value == expected


def _take_apart(tree: Tree, value: Any, name: str, tensors: list[Any]) -> None:
    if "tensor" in tree:
        tensors[tree["tensor"]] = value
    elif "value" in tree:
        if not _is_same(value, tree["value"]):
            raise Error(f"input '{name}': expected the example's value {tree['value']!r}, got {value!r}")
    else:
        keys = tree["keys"]
        if isinstance(value, Mapping):
            parts = [value[key] for key in keys] if value.keys() == set(keys) else None
        elif isinstance(value, tuple | list):
            parts = list(value) if len(value) == len(keys) and tree["kind"] != "dict" else None
        else:
            has_all = tree["kind"] == "record" and all(hasattr(value, str(key)) for key in keys)
            parts = [getattr(value, str(key)) for key in keys] if has_all else None
        if parts is None:
            raise Error(f"input '{name}' is not nested as the example's was: expected a {tree['kind']} with {keys}")
        for key, child, part in zip(keys, tree["children"], parts, strict=True):
            _take_apart(child, part, f"{name}.{key}", tensors)


def _builder(tree: Tree) -> Any:
    """A function from the flat results to what `tree` describes."""
    if "tensor" in tree:
        return lambda results: results[tree["tensor"]]
    if "value" in tree:
        return lambda results: tree["value"]
    keys, builders = tree["keys"], [_builder(child) for child in tree["children"]]
    if tree["kind"] == "namedtuple":
        make = namedtuple("Output", keys, rename=True)._make  # type: ignore[attr-defined]
        return lambda results: make(build(results) for build in builders)
    if tree["kind"] in ("tuple", "list"):
        sequence = tuple if tree["kind"] == "tuple" else list
        return lambda results: sequence(build(results) for build in builders)
    mapping = {"dict": dict, "record": Record}[tree["kind"]]
    return lambda results: mapping(zip(keys, (build(results) for build in builders), strict=True))


class SavedConvention:
    """How the model of an engine file is called."""

    def __init__(self, text: str, inputs: list[Any], outputs: list[Any]) -> None:
        self.inputs, self.outputs = inputs, outputs
        try:
            saved = json.loads(text)
            self._positional, self._defaults = list(saved["positional"]), dict(saved["defaults"])
            self._arguments: dict[str, Tree] = dict(saved["arguments"])
            self.assemble = _builder(saved["result"])
            taken = [index for tree in self._arguments.values() for index in _tensors_of(tree)]
            for indices, ports in (taken, inputs), (_tensors_of(saved["result"]), outputs):
                if sorted(indices) != list(range(len(ports))):
                    raise ValueError("it names other tensors than the model has")
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            raise Error(f"the file's description of its arguments is malformed: {error!r}") from error
        first = self._positional[: len(self._arguments)]
        self.has_flat_inputs = len(first) == len(self._arguments) and all(
            self._arguments.get(name) == {"tensor": index} for index, name in enumerate(first)
        )
        self.has_single_output = "tensor" in saved["result"]

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        given = {**dict(zip(self._positional, args, strict=False)), **kwargs}
        values = self._defaults | given
        # An argument at its default is as good as left out.
        others = given.keys() - self._arguments.keys()
        if (
            len(given) != len(args) + len(kwargs)
            or not self._arguments.keys() <= values.keys()
            or not all(name in self._defaults and _is_same(given[name], self._defaults[name]) for name in others)
        ):
            came = f"{len(args)} positional" + (f" and {', '.join(kwargs)}" if kwargs else "")
            raise Error(f"expected {len(self._arguments)} arguments ({', '.join(self._arguments)}), got {came}")
        tensors: list[Any] = [None] * len(self.inputs)
        for name, tree in self._arguments.items():
            _take_apart(tree, values[name], name, tensors)
        return tensors
