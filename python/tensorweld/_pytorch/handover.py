"""Describes a traced graph to the C++ front end."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from tensorweld import _core
from tensorweld._pytorch.refusals import Refusal, is_check, layer_name, operator_name
from tensorweld._pytorch.sizes import Sizes, UnsupportedSizeError
from tensorweld._pytorch.tensors import dtype_name, identity, memory_order
from tensorweld._pytorch.traced import Traced

# A tensor written in the model's code is a literal, whose values the compiler may use, up to this many elements.
_LARGEST_LITERAL = 64
# Wrappers around a part of the graph, with the place of that part among their arguments.
_WRAPPERS = {"wrap_with_set_grad_enabled": 1, "wrap_with_autocast": 4}
# Outside training these return their argument, which their schemas do not say.
_UNDECLARED_VIEWS = {"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout", "type_as", "_unsafe_view"}
# Python's arithmetic on real numbers that come from sizes.
_NUMBER_OPERATORS = {
    "add": "add.Scalar",
    "sub": "sub.Scalar",
    "mul": "mul.Scalar",
    "truediv": "div.Scalar",
    "pow": "pow.Scalar",
    "neg": "neg",
    "sym_float": "clone",
    "_sym_sqrt": "sqrt",
    "sym_sqrt": "sqrt",
}


@dataclass
class _Undescribed:
    """Stands for a value that the front end has no type for."""

    reason: str | None = None  # Why its users are refused. Absent if the fault has been reported where it arose.


@dataclass
class Source:
    order: list[int]
    stored: torch.Tensor | None = None


class Handover:
    """One attempt at translating a graph. Its translation is of use only if there are no `refusals`."""

    def __init__(self, traced: Traced) -> None:
        self.traced = traced
        self.sources: list[Source] = []
        self.output_orders: list[list[int]] = []
        self.refusals: list[Refusal] = []
        self.sizes = Sizes(traced.ranges, [node.meta.get("val") for node in traced.placeholders])
        self._program = _core.Program()
        self._operations: list[Node] = []
        self._stored: dict[tuple[Any, ...], _core.Tensor] = {}
        self._has_autocast = False

        sources = [self._source(place, node) for place, node in enumerate(traced.placeholders)]
        self._outputs(self._graph(traced.module, sources), sources)
        self.translation = self._program.translate()
        self.refusals += [Refusal(self._operations[r.operation], r.reason) for r in self.translation.refusals]
        if not self.refusals:
            # No operator is at fault, but the engine would lack an input.
            unusable = [(n, s) for n, s in zip(traced.placeholders, sources, strict=True) if type(s) is _Undescribed]
            self.refusals += [Refusal(node, str(source.reason)) for node, source in unusable]

    @property
    def needs_retracing(self) -> bool:
        """Whether PyTorch has to spell out writes through views, or the casts of an autocast region."""
        return self.translation.needs_functionalization or self._has_autocast

    def _tensor(self, value: torch.Tensor) -> _core.Tensor:
        return self._program.add_tensor(dtype_name(value.dtype), [self.sizes.convert(s) for s in value.shape], False)

    def _memory_of(self, value: torch.Tensor) -> dict[str, Any]:
        """Further arguments for the few operators that see how a tensor lies in memory."""
        is_dense = value.permute(memory_order(value)).is_contiguous()
        return {
            "order": memory_order(value) if is_dense else None,
            "offset": self.sizes.convert(value.storage_offset()),
        }

    def _source(self, place: int, node: Node) -> Any:
        name, value = self.traced.names[place], node.meta.get("val")
        if not isinstance(value, torch.Tensor | torch.SymInt):
            return value
        if isinstance(value, torch.SymInt):
            # An engine learns sizes from shapes alone, so it is given an empty tensor with this many rows.
            size = self.sizes.convert(value)
            self._add_input(name, self._program.add_tensor("bool", [size, _core.Size(0)], False), [0, 1])
            return size
        stored = self.traced.stored.get(place)
        if stored is not None and (stored.is_meta or stored.layout != torch.strided):
            raise _core.Error(f"expected '{name}' to be a dense tensor, got a {stored.layout} one on {stored.device}")
        try:
            if stored is not None:
                return self._stored_source(name, stored)
            return self._add_input(name, self._tensor(value), memory_order(value))
        except (UnsupportedSizeError, _core.Error) as error:
            return _Undescribed(str(error))

    def _add_input(self, name: str, tensor: _core.Tensor, order: list[int]) -> _core.Tensor:
        self.sources.append(Source(order))
        self._program.add_source(name, tensor, order, True)
        return tensor

    def _stored_source(self, name: str, value: torch.Tensor) -> _core.Tensor:
        # Tied weights are one source.
        if identity(value) not in self._stored:
            tensor = self._stored[identity(value)] = self._tensor(value)
            self.sources.append(Source(memory_order(value), value.detach()))
            if "lifted_tensor" in name and value.numel() <= _LARGEST_LITERAL:
                self._program.add_literal(name, tensor, bytes(value.cpu().flatten().clone().view(torch.uint8).tolist()))
            else:
                self._program.add_source(name, tensor, self.sources[-1].order, False)
        return self._stored[identity(value)]

    def _outputs(self, results: Any, sources: list[Any]) -> None:
        for place, (node, result) in enumerate(zip(self.traced.results, results, strict=True)):
            if not isinstance(result, _core.Tensor):
                continue
            if place in self.traced.mutations:
                self._program.add_mutation(sources[self.traced.mutations[place]], result)
            else:
                self.output_orders.append(memory_order(node.meta["val"]))
                self._program.add_output(node.name, result, self.output_orders[-1])

    def _graph(self, module: torch.fx.GraphModule, arguments: list[Any]) -> Any:
        """Adds a graph's operations, and gives its results."""
        values = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))

        def resolve(argument: Any) -> Any:
            if isinstance(argument, list | tuple):
                return [resolve(item) for item in argument]
            return values[argument] if isinstance(argument, Node) else argument

        for node in module.graph.nodes:
            if node.op == "get_attr":
                values[node] = operator.attrgetter(node.target)(module)
            elif node.op != "call_function" or is_check(node):
                continue
            elif isinstance(node.meta.get("val"), bool | torch.SymBool):
                values[node] = _Undescribed("it takes a truth value that varies")
            elif lacking := [values[used] for used in node.all_input_nodes if type(values[used]) is _Undescribed]:
                self.refusals += [Refusal(node, value.reason) for value in lacking if value.reason]
                values[node] = _Undescribed()
            else:
                kwargs = {key: resolve(value) for key, value in node.kwargs.items()}
                values[node] = self._call(node, resolve(node.args), kwargs)
        return resolve(module.graph.output_node().args[0])

    def _call(self, node: Node, args: list[Any], kwargs: dict[str, Any]) -> Any:
        name = operator_name(node.target)
        if node.target is operator.getitem:
            return args[0][args[1]] if args[0] and args[1] < len(args[0]) else None
        if name in _WRAPPERS:
            self._has_autocast |= name == "wrap_with_autocast" and args[2]
            return self._graph(args[_WRAPPERS[name]], args[_WRAPPERS[name] + 1 :])
        try:
            return self._operation(node, name, args, kwargs)
        except (UnsupportedSizeError, _core.Error) as error:
            self.refusals.append(Refusal(node, str(error)))
            return _Undescribed()

    def _add_operation(self, node: Node, name: str, *description: Any) -> None:
        self._program.add_operation(name, layer_name(node), *description)
        self._operations.append(node)

    def _operation(self, node: Node, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        value = node.meta.get("val")
        if isinstance(value, int | torch.SymInt):
            return self.sizes.convert(value)
        if isinstance(value, float | torch.SymFloat):
            if name not in _NUMBER_OPERATORS:
                raise UnsupportedSizeError("it gives a number that depends on the data, or that is not supported")
            number = self._program.add_tensor("float64", [], True)
            operands = dict(zip(("self", "other"), args, strict=False))
            self._add_operation(node, _NUMBER_OPERATORS[name], operands, [number], False, False)
            return number
        several = isinstance(value, list | tuple)
        values: Any = value if several else [value]
        described = [self._tensor(v) if isinstance(v, torch.Tensor) else None for v in values]
        results = [tensor for tensor in described if tensor is not None]
        schema = getattr(node.target, "_schema", None)
        parameters = schema.arguments if schema else []
        arguments = {
            p.name: args[i] if i < len(args) else kwargs.get(p.name, p.default_value) for i, p in enumerate(parameters)
        }
        if name.startswith("as_strided"):
            arguments |= self._memory_of(node.all_input_nodes[0].meta["val"])
        if name.partition(".")[0] in ("squeeze", "squeeze_"):
            self.sizes.note_squeeze(node.all_input_nodes[0].meta["val"].shape, arguments.get("dim"))
        alias = parameters[0].alias_info if parameters else None
        writes = alias is not None and alias.is_write
        views = alias is not None or name in _UNDECLARED_VIEWS
        self._add_operation(node, name, arguments, results, writes, views)
        return described if several else described[0]
