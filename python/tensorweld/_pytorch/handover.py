"""Describes an exported program to the C++ front end."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, OutputKind, TensorArgument
from torch.fx import Node

from tensorweld import _core
from tensorweld._pytorch.sizes import Sizes, UnsupportedSizeError
from tensorweld._pytorch.tensors import dtype_name, memory_order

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
_REFUSED = object()


def operator_name(target: Any) -> str:
    """'add.Tensor' or 'relu' for ATen's operators, and the full name for others."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target).removeprefix("aten.").removesuffix(".default")
    return str(getattr(target, "__name__", target))


def _layer(node: Node) -> str:
    stack = node.meta.get("nn_module_stack")
    return (next(reversed(stack.values()))[0] if stack else "") or node.name


@dataclass
class Source:
    order: list[int]
    stored: torch.Tensor | None = None


class Handover:
    """One attempt at translating a program."""

    def __init__(self, exported: ExportedProgram) -> None:
        self.exported = exported
        self.sources: list[Source] = []
        self.output_orders: list[list[int]] = []
        self.targets: dict[str, Any] = {}
        self._program = _core.Program()
        self.sizes = Sizes(exported)
        self._stored: dict[tuple[Any, ...], _core.Tensor] = {}
        self._by_target: dict[str, _core.Tensor] = {}
        self._refusals: list[tuple[str, str, str]] = []
        self._has_autocast = False

        placeholders = exported.graph.find_nodes(op="placeholder")
        specs = exported.graph_signature.input_specs
        sources = [self._source(node, spec) for node, spec in zip(placeholders, specs, strict=True)]
        self._outputs(self._graph(exported.graph_module, sources))
        self.translation = self._program.translate()

    @property
    def refusals(self) -> list[tuple[str, str, str]]:
        """The operator, layer and reason of each operation that could not be translated."""
        return self._refusals + [(r.name, r.layer, r.reason) for r in self.translation.refusals]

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

    def _source(self, node: Node, spec: InputSpec) -> Any:
        if not isinstance(spec.arg, TensorArgument):
            return getattr(spec.arg, "value", None)
        if spec.kind != InputKind.USER_INPUT:
            tensor = self._stored_source(spec)
        else:
            for size in node.meta["val"].shape:
                self.sizes.declare(size)
            tensor = self._tensor(node.meta["val"])
            self.sources.append(Source(memory_order(node.meta["val"])))
            self._program.add_source(node.name, tensor, self.sources[-1].order, True)
        self._by_target[spec.target or node.name] = tensor
        return tensor

    def _stored_source(self, spec: InputSpec) -> _core.Tensor:
        name = str(spec.target)
        value = (self.exported.state_dict if name in self.exported.state_dict else self.exported.constants)[name]
        if value.is_meta or value.layout != torch.strided:
            raise _core.Error(f"expected '{name}' to be a dense tensor, got a {value.layout} one on {value.device}")
        # Tied weights are one source.
        identity = (value.device, value.data_ptr(), value.dtype, value.shape, value.stride())
        if identity not in self._stored:
            tensor = self._stored[identity] = self._tensor(value)
            self.sources.append(Source(memory_order(value), value.detach()))
            if "lifted_tensor" in name and value.numel() <= _LARGEST_LITERAL:
                self._program.add_literal(name, tensor, bytes(value.cpu().flatten().clone().view(torch.uint8).tolist()))
            else:
                self._program.add_source(name, tensor, self.sources[-1].order, False)
        return self._stored[identity]

    def _outputs(self, results: Any) -> None:
        nodes = self.exported.graph.output_node().args[0]
        for spec, node, result in zip(self.exported.graph_signature.output_specs, nodes, results, strict=True):
            if not isinstance(result, _core.Tensor):
                continue
            if spec.kind == OutputKind.USER_OUTPUT:
                self.output_orders.append(memory_order(node.meta["val"]))
                self._program.add_output(node.name, result, self.output_orders[-1])
            else:
                self._program.add_mutation(self._by_target[spec.target], result)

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
            elif node.op == "call_function":
                # What follows from an operation that has no description has none either, and is not at fault.
                if any(values[source] is _REFUSED for source in node.all_input_nodes):
                    values[node] = _REFUSED
                    continue
                kwargs = {key: resolve(value) for key, value in node.kwargs.items()}
                values[node] = self._call(node, resolve(node.args), kwargs)
        return resolve(module.graph.output_node().args[0])

    def _call(self, node: Node, args: list[Any], kwargs: dict[str, Any]) -> Any:
        name, value = operator_name(node.target), node.meta.get("val")
        if node.target is operator.getitem:
            return args[0][args[1]] if args[0] and args[1] < len(args[0]) else None
        if name in _WRAPPERS:
            self._has_autocast |= name == "wrap_with_autocast" and args[2]
            return self._graph(args[_WRAPPERS[name]], args[_WRAPPERS[name] + 1 :])
        if isinstance(value, bool | torch.SymBool) or "_assert" in name or name.startswith("sym_constrain_range"):
            return None
        # Users know an operator of PyTorch's lowest level by the ATen operator that it came from.
        self.targets[name] = node.meta.get("original_aten", node.target) if name.startswith("prims.") else node.target
        try:
            return self._operation(node, name, args, kwargs)
        except (UnsupportedSizeError, _core.Error) as error:
            self._refusals.append((name, _layer(node), str(error)))
            return _REFUSED

    def _operation(self, node: Node, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        value = node.meta.get("val")
        if isinstance(value, int | torch.SymInt):
            return self.sizes.convert(value)
        if isinstance(value, torch.SymFloat) and name in _NUMBER_OPERATORS:
            number = self._program.add_tensor("float64", [], True)
            operands = dict(zip(("self", "other"), args, strict=False))
            self._program.add_operation(_NUMBER_OPERATORS[name], _layer(node), operands, [number], False, False)
            return number
        several = isinstance(value, list | tuple)
        values: Any = value if several else [value]
        results = [self._tensor(v) for v in values if isinstance(v, torch.Tensor)]
        schema = getattr(node.target, "_schema", None)
        parameters = schema.arguments if schema else []
        arguments = {
            p.name: args[i] if i < len(args) else kwargs.get(p.name, p.default_value) for i, p in enumerate(parameters)
        }
        if name.startswith("as_strided"):
            arguments |= self._memory_of(node.all_input_nodes[0].meta["val"])
        alias = parameters[0].alias_info if parameters else None
        writes = alias is not None and alias.is_write
        views = alias is not None or name in _UNDECLARED_VIEWS
        self._program.add_operation(name, _layer(node), arguments, results, writes, views)
        return results if several else next(iter(results), None)
