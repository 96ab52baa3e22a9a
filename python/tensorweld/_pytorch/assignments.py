"""What a forward assigns to attributes, as in `self.state = cell(x, self.state)`.

torch.export drops most such assignments, and every call would then be the first.
"""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from tensorweld._core import Error
from tensorweld._pytorch.tensors import hint

_REGISTRIES = {*vars(torch.nn.Module()), "_flat_weights"}
# How far state is looked for within an attribute.
_DEEPEST, _MOST_ITEMS = 3, 4096


class Assignment(NamedTuple):
    place: str  # The path of a module, or of a container or an object in it.
    key: Any
    old: Any
    new: Any

    @property
    def path(self) -> str:
        return f"{self.place}.{self.key}".lstrip(".")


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


def _is_object(value: Any) -> bool:
    is_special = isinstance(value, torch.Tensor | torch.nn.Module | type | ModuleType)
    return not is_special and type(getattr(value, "__dict__", None)) is dict


def _items(holder: Any) -> dict[Any, Any]:
    if isinstance(holder, torch.nn.Module):
        return vars(holder) | holder._buffers
    return dict(holder) if isinstance(holder, dict) else dict(enumerate(holder))


def _refill(holder: Any, items: dict[Any, Any]) -> None:
    if isinstance(holder, dict):  # Another thread may be reading it.
        holder.update(items)
        for key in holder.keys() - items.keys():
            del holder[key]
    else:
        holder.clear()
        holder.extend(items.values())


def _holders(model: torch.nn.Module) -> dict[str, Any]:
    """By their paths: the modules, then the containers in them, with a dict for each object."""
    found: dict[str, Any] = dict(model.named_modules())
    last, seen = dict(found), set()
    for _ in range(_DEEPEST):
        inner = {}
        for place, holder in last.items():
            for key, value in _items(holder).items():
                value = vars(value) if _is_object(value) else value
                is_container = (
                    type(value) in (dict, OrderedDict, defaultdict, list, deque) and len(value) <= _MOST_ITEMS
                )
                if is_container and key not in _REGISTRIES and id(value) not in seen:
                    seen.add(id(value))
                    inner[f"{place}.{key}".lstrip(".")] = value
        found, last = inner | found, inner
    return found


class Attributes:
    """Those of a model and its submodules, and what is within them, as a traced call finds them."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.holders = _holders(model)
        self._saved = {place: _items(holder) for place, holder in self.holders.items()}

    def assigned(self) -> Iterator[Assignment]:
        """What has been assigned since. Derived attributes get their old values back instead."""
        for place, holder in self.holders.items():
            before = self._saved[place]
            if isinstance(holder, torch.nn.Module):  # Export would warn of these, and 2.8 refuse them.
                vars(holder).update({name: before[name] for name in derived_attributes(holder)})
            for key, new in _items(holder).items():
                if new is not (old := before.get(key)) and not _is_idle(old, new):
                    is_appended = isinstance(holder, list | deque) and key not in before
                    yield Assignment(place, key, list(before.values()) if is_appended else old, new)

    def is_buffer(self, assignment: Assignment) -> bool:
        return assignment.key in getattr(self.holders[assignment.place], "_buffers", ())

    def undo(self, assignment: Assignment, even_attribute: bool) -> None:
        holder = self.holders[assignment.place]
        if not isinstance(holder, torch.nn.Module):
            _refill(holder, self._saved[assignment.place])
        elif self.is_buffer(assignment):
            holder._buffers[assignment.key] = assignment.old
        elif even_attribute:
            vars(holder)[assignment.key] = assignment.old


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
        if not found:
            return results
        attributes = found.pop()
        assigned, writes = list(attributes.assigned()), list[Assignment]()
        for each in assigned:
            (writes if attributes.is_buffer(each) and _is_like(each.old, each.new) else others).append(each)
            attributes.undo(each, hides_all)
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
        (f"{path}.{'.'.join(names)}".lstrip("."), part, names, name in part._buffers)
        for path, part in model.named_modules()
        for name, value in _items(part).items()
        if name not in _REGISTRIES | derived_attributes(part)
        for names, held in (
            [((name, k), v) for k, v in vars(value).items()] if _is_object(value) else [((name,), value)]
        )
        if held is None or isinstance(held, torch.Tensor | dict | list | tuple)
    ]
    before: list[Any] = []
    others: list[str] = []

    @torch.compiler.assume_constant_result  # So Dynamo calls it.
    def note(path: str) -> None:
        others.append(path)

    def start(*_: Any) -> None:
        before.append([_tensors_in(functools.reduce(getattr, names, part)) for _, part, names, _ in places])

    def finish(_: Any, __: Any, results: Any) -> Any:
        writes = []
        for (path, part, names, is_buffer), old in zip(places, before.pop(), strict=True):
            new = _tensors_in(functools.reduce(getattr, names, part))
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
def as_after_a_call(model: torch.nn.Module, assignments: list[Assignment]) -> Iterator[None]:
    """Puts tensors like those that a trace assigned in their places. A buffer becomes a plain attribute."""

    def real(x: torch.Tensor) -> torch.Tensor:
        return torch.zeros([hint(size) for size in x.shape], dtype=x.dtype, device=x.device)

    def contents(place: str) -> Any:  # Export replaces containers with copies.
        holder = _holders(model)[place]
        return vars(holder) if isinstance(holder, torch.nn.Module) else holder

    with contextlib.ExitStack() as undo:
        for place, key, _, new in assignments:
            items = _items(contents(place))
            undo.callback(lambda place, items: _refill(contents(place), items), place, items)
            if key in items.get("_buffers", ()):
                items = items | {"_buffers": {name: x for name, x in items["_buffers"].items() if name != key}}
            _refill(contents(place), items | {key: pytree.tree_map_only(torch.Tensor, real, new)})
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
    for assignment in assignments:
        path, old, new = assignment.path, assignment.old, assignment.new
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
