"""The forward that `accelerate` gives a module."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch

from tensorweld._accelerate.engines import Engines, Task, is_rehearsing
from tensorweld._accelerate.hooks import Hook, rebound
from tensorweld._accelerate.variant import Favourite, Settings
from tensorweld._core import Error, Profile


def _plain_call(forward: Callable[..., Any], args: tuple[Any, ...], names: tuple[str, ...], values: Any) -> Any:
    return forward(*args, **dict(zip(names, values, strict=True)))


def is_being_recorded() -> bool:
    """Whether a tracer, a transform, a mode or a CUDA graph is taking the call in, and needs PyTorch's operators."""
    return (
        torch.compiler.is_compiling()
        or is_rehearsing.get()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
    )


class Forward(Hook):
    """Calls `original`, a module's own forward, through engines. A copy or a pickle of it starts with none."""

    def __init__(
        self,
        module: torch.nn.Module,
        original: Callable[..., Any],
        options: Settings,
        varies: bool,
        favourite: Favourite,
    ) -> None:
        self._arguments = module, original, options, varies, favourite
        self.module, self.original, self.__wrapped__ = module, original, original
        self.engines = Engines(module, options, varies, self._descend)
        self._task = Task(_plain_call, favourite)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._arguments

    def __setstate__(self, arguments: tuple[Any, ...]) -> None:
        type(self).__init__(self, *arguments)

    def __getattr__(self, name: str) -> Any:
        if name not in ("__code__", "__func__", "__name__", "__qualname__", "__self__"):
            raise AttributeError(name)
        return getattr(self.original, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if is_being_recorded():
            return self.original(*args, **kwargs)
        return self.engines.run(self._task, self.original, (args, tuple(kwargs), tuple(kwargs.values())))

    def profile(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Profile:
        return self.engines.profile(self._task, self.original, (args, tuple(kwargs), tuple(kwargs.values())))

    def _descend(self, task: Task) -> None:
        """What cannot be traced whole may have parts that can."""
        if task is self._task and installed_on(self.module) is self:
            for part in _parts(self.module):
                install(part, Forward, *self._arguments[2:])


class _Conversion(Hook):
    """Stands in for `_apply`, through which `to`, `cpu` and `half` all go."""

    def __init__(self, forward: Forward) -> None:
        self.forward = forward
        self.original = functools.partial(type(forward.module)._apply, forward.module)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = self.original(*args, **kwargs)
        self.forward.engines.release_if_changed()
        return result


class _Replication(Hook):
    """Stands in for the method by which `DataParallel` copies a module."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.original = functools.partial(type(module)._replicate_for_data_parallel, module)

    def __call__(self) -> Any:
        replica = self.original()
        _drop_foreign_hooks(replica)
        return replica


class _Copying(Hook):
    """Stands in for `__reduce_ex__`, the only step of `copy.copy` that is looked for among a module's attributes."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.original = functools.partial(type(module).__reduce_ex__, module)

    def __call__(self, protocol: int) -> Any:
        make, arguments, *state = self.original(protocol)
        return (_blank_copy, (make, arguments), *state) if state else (make, arguments)


class _Scripting(Hook):
    """`torch.jit.script` calls this first, and would then fail to find the forward's source."""

    def original(self) -> None:
        raise Error("TorchScript cannot take an accelerated module; script the model first, or use torch.jit.trace")

    __call__ = original


def _blank_copy(make: Callable[..., torch.nn.Module], arguments: tuple[Any, ...]) -> torch.nn.Module:
    def set_state(state: Any) -> None:
        del vars(copy)["__setstate__"]
        copy.__setstate__(state)
        _drop_foreign_hooks(copy)

    copy = make(*arguments)
    vars(copy)["__setstate__"] = set_state
    return copy


def _drop_foreign_hooks(copy: torch.nn.Module) -> None:
    """A shallow copy has the hooks of the first module, and would go on calling that one."""
    forward = installed_on(copy)
    if forward is None or forward.module is copy:
        return
    attributes, name = vars(copy), _forward_name(copy)
    attributes[name] = rebound(attributes[name], forward.module, copy)
    for hook in "_apply", "_replicate_for_data_parallel", "__reduce_ex__", "__prepare_scriptable__":
        del attributes[hook]


def _forward_name(module: torch.nn.Module) -> str:
    """Hugging Face's offloading wraps a forward to move the weights first, and keeps it under this other name."""
    return "_old_forward" if hasattr(module, "_hf_hook") else "forward"


def installed_on(module: torch.nn.Module) -> Forward | None:
    """Also if a wrapper has been put around it since."""
    conversion = vars(module).get("_apply")
    return conversion.forward if isinstance(conversion, _Conversion) else None


def install(
    module: torch.nn.Module, kind: type[Forward], options: Settings, varies: bool, favourite: Favourite
) -> None:
    """Gives a module a Forward, unless it has one with these settings."""
    present = getattr(module, _forward_name(module))
    if not isinstance(present, Forward) or present._arguments[2:4] != (options, varies):
        forward = kind(module, rebound(present, module, module), options, varies, favourite)
        vars(module)[_forward_name(module)] = forward
        vars(module).update(
            _apply=_Conversion(forward),
            _replicate_for_data_parallel=_Replication(module),
            __reduce_ex__=_Copying(module),
            __prepare_scriptable__=_Scripting(),
        )


def is_container(module: torch.nn.Module) -> bool:
    """Whether it has no forward. That of TorchScript cannot be read from its class."""
    return inspect.getattr_static(type(module), "forward") is torch.nn.Module.forward


def _parts(module: torch.nn.Module) -> list[torch.nn.Module]:
    """The callable modules just beneath it, without single layers, which would gain nothing."""
    parts = []
    for child in module.children():
        if is_container(child):
            parts += _parts(child)
        elif next(child.children(), None) is not None and not isinstance(child, torch.jit.ScriptModule):
            parts.append(child)
    return parts
