"""What a forward assigns to attributes, as in `self.state = cell(x, self.state)`.

torch.export drops most such assignments, and every call would then be the first.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from tensorweld._core import Error
from tensorweld._pytorch.tensors import hint

_REGISTRIES = ("_parameters", "_buffers", "_flat_weights")


class Assignment(NamedTuple):
    path: str
    old: Any
    new: Any
    module: torch.nn.Module
    name: str


def derived_attributes(module: torch.nn.Module) -> set[str]:
    """Those that the hooks of `weight_norm`, `spectral_norm` and `prune` work out anew before each call."""
    hooks = [vars(h) for h in module._forward_pre_hooks.values() if type(h).__module__.startswith("torch.nn.utils.")]
    return {hook[key] for hook in hooks for key in ("name", "_tensor_name") if key in hook}


def _shares_memory(traced: torch.Tensor, other: Any) -> bool:
    # `other` may be a real tensor, of which an operator gives the tracer's stand-in.
    return isinstance(other, torch.Tensor) and torch._C._is_alias_of(traced, torch.ops.aten.alias(other))  # type: ignore[attr-defined]


def _is_idle(old: Any, new: Any) -> bool:
    """Whether it leaves nothing that varies from call to call, like `self.table = self.table.to(x.device)`."""
    if isinstance(new, torch.Tensor):
        return _shares_memory(new, old) and (new.shape, new.stride()) == (old.shape, old.stride())
    parts = new if isinstance(new, tuple | list) else new.values() if isinstance(new, dict) else [new]
    return not any(isinstance(part, torch.Tensor | torch.SymInt | torch.SymFloat) for part in parts)


class Attributes:
    """Those of a model and its submodules, as a traced call finds them."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._saved = [(path, part, vars(part) | part._buffers) for path, part in model.named_modules()]

    def assigned(self) -> Iterator[Assignment]:
        """What has been assigned since. Derived attributes get their old values back instead."""
        for path, module, before in self._saved:
            # Export would warn of these, and 2.8 refuse them.
            vars(module).update({name: before[name] for name in derived_attributes(module)})
            for name, new in (vars(module) | module._buffers).items():
                if new is not (old := before.get(name)) and not _is_idle(old, new):
                    yield Assignment(f"{path}.{name}".lstrip("."), old, new, module, name)


@contextlib.contextmanager
def writing_buffers(model: torch.nn.Module, hides_all: bool) -> Iterator[list[Assignment]]:
    """Has a trace write what is assigned to a buffer into that buffer. Gives the other assignments.

    Export warns of those to plain attributes, and 2.8 refuses them, unless `hides_all` is set.
    """
    found: list[Attributes] = []
    others: list[Assignment] = []
    hooks = torch.nn.modules.module._global_buffer_registration_hooks
    known = set(hooks)

    def start(*_: Any) -> None:
        if torch.compiler.is_exporting():
            # Export's own hook does this for the root alone, wrongly for a result that is the old buffer, and stays
            # behind if the trace fails.
            for key in hooks.keys() - known:
                del hooks[key]
            found.append(Attributes(model))

    def finish(_: Any, __: Any, results: Any) -> Any:
        assigned = list(found.pop().assigned()) if found else []
        writes = [each for each in assigned if each.name in each.module._buffers and _is_like(each.old, each.new)]
        others.extend(each for each in assigned if not any(each is write for write in writes))
        for each in assigned:
            if each.name in each.module._buffers:
                each.module._buffers[each.name] = each.old
            elif hides_all:
                vars(each.module)[each.name] = each.old
        if not writes:
            return results

        def apart(x: torch.Tensor) -> torch.Tensor:
            return x.clone() if any(_shares_memory(x, write.old) for write in writes) else x

        results, values = pytree.tree_map_only(torch.Tensor, apart, (results, [write.new for write in writes]))
        for write, value in zip(writes, values, strict=True):
            write.old.copy_(value)
        return results

    with model.register_forward_pre_hook(start), model.register_forward_hook(finish):
        yield others


@contextlib.contextmanager
def writing_buffers_strictly(model: torch.nn.Module) -> Iterator[list[str]]:
    """The same for Dynamo, which drops every assignment, and traces these hooks too. Gives the paths of the others."""
    places = [
        (f"{path}.{name}".lstrip("."), part, name, name in part._buffers)
        for path, part in model.named_modules()
        for name, value in (vars(part) | part._buffers).items()
        if name not in (*_REGISTRIES, *derived_attributes(part)) and (value is None or _tensors_in(value))
    ]
    before: list[Any] = []
    others: list[str] = []

    @torch.compiler.assume_constant_result  # So Dynamo calls it.
    def note(path: str) -> None:
        others.append(path)

    def start(*_: Any) -> None:
        before.append([_tensors_in(getattr(part, name)) for _, part, name, _ in places])

    def finish(_: Any, __: Any, results: Any) -> Any:
        writes = []
        for (path, part, name, is_buffer), old in zip(places, before.pop(), strict=True):
            new = _tensors_in(getattr(part, name))
            if len(old) != len(new) or any(x is not y for x, y in zip(old, new, strict=True)):
                if is_buffer and old and new and _is_like(old[0], new[0]):
                    writes.append((old[0], new[0].clone()))
                else:
                    note(path)
        results = pytree.tree_map_only(torch.Tensor, torch.clone, results) if writes else results
        for buffer, value in writes:
            buffer.copy_(value)
        return results

    with model.register_forward_pre_hook(start), model.register_forward_hook(finish), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "While compiling, we found certain side effects")
        yield others


def _tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


@contextlib.contextmanager
def as_after_a_call(assignments: list[Assignment]) -> Iterator[None]:
    """Makes plain attributes of tensors like those that a trace assigned."""

    def real(x: torch.Tensor) -> torch.Tensor:
        return torch.zeros([hint(size) for size in x.shape], dtype=x.dtype, device=x.device)

    with contextlib.ExitStack() as undo:
        for _, _, new, module, name in assignments:
            undo.callback(vars(module).update, dict(vars(module)))
            undo.callback(vars(module).pop, name, None)
            buffers = {key: buffer for key, buffer in module._buffers.items() if key != name}
            vars(module).update({"_buffers": buffers, name: pytree.tree_map_only(torch.Tensor, real, new)})
        yield


def begins_state(assignment: Assignment) -> bool:
    """Whether only a second call could read what is assigned, as after `self.state = None`."""
    return not _tensors_in(assignment.old) and bool(_tensors_in(assignment.new))


def _is_like(old: Any, new: Any) -> bool:
    are_tensors = isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor)
    return are_tensors and (old.dtype, old.device, old.shape) == (new.dtype, new.device, new.shape)


def _is_read(node: torch.fx.Node) -> bool:
    """Other than by `_shares_memory`."""
    return any(user.target is not torch.ops.aten.alias.default or user.users for user in node.users)


def state_in(program: ExportedProgram, assignments: list[Assignment]) -> Iterator[str]:
    """The paths of tensors that the program reads, and that the model would have replaced by the next call."""
    pairs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    read = [spec.target for node, spec in pairs if spec.target and _is_read(node)]
    nameless = {id(program.constants.get(name)) for name in read}  # Such as those in a tuple.
    for path, old, new, _, _ in assignments:
        is_converted = (
            isinstance(old, torch.Tensor)
            and isinstance(new, torch.Tensor)
            and ((old.dtype, old.device) != (new.dtype, new.device))
        )
        is_read = any(name == path or name.startswith(path + ".") for name in read)
        if not is_converted and (is_read or not nameless.isdisjoint(map(id, _tensors_in(old)))):
            yield path


def refuse_state(paths: Iterable[str]) -> None:
    if path := next(iter(paths), None):
        raise Error(
            f"the model keeps state between calls by assigning '{path}'; make it a buffer whose shape does not "
            "change, or use tensorweld.accelerate, which leaves such calls to PyTorch"
        )
