"""Calls of a transformers model that carry a cache.

A cache that grows by concatenation copies itself for every token. So keys and values live here in buffers with room to
spare, which an engine writes in place, and the caller's cache object is brought up to date from them.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

import torch
from transformers import cache_utils as caches

from tensorweld._accelerate.engines import Task, agree
from tensorweld._accelerate.forward import Forward, is_being_recorded
from tensorweld._accelerate.variant import Favourite
from tensorweld._pytorch.gradients import autocast_state

# Each capacity takes a CUDA graph of its own, and each growth a copy.
_CAPACITY_STEP, _LAST_CAPACITY_STEP = 256, 32
_LAYERS = (caches.DynamicLayer, caches.DynamicSlidingWindowLayer, caches.StaticLayer, caches.StaticSlidingWindowLayer)
# `generate` hands on to the model the tokenizer that it was given for stop strings.
_NOT_ARGUMENTS = ("past_key_values", "tokenizer")

# A layer's keys and values, each [batch, heads, positions, size].
Pair = tuple[torch.Tensor, ...]


class _BufferLayer(caches.CacheLayerMixin):
    """What the model sees while it is traced: a static layer whose position is shared by all."""

    is_compileable = True
    is_sliding = False  # A window is then the mask's business.

    def __init__(self, pair: Pair, position: torch.Tensor) -> None:
        self.keys, self.values = pair
        self.is_initialized, self._position = True, position

    def lazy_initialization(self, *_: Any) -> None:
        """It has its buffers from the start."""

    def update(self, keys: torch.Tensor, values: torch.Tensor, *args: Any, **kwargs: Any) -> Pair:
        lines = self._position[None]
        if isinstance(keys.shape[2], torch.SymInt) or keys.shape[2] > 1:
            lines = lines + torch.arange(keys.shape[2], device=keys.device)
        self.keys.index_copy_(2, lines, keys.to(self.keys.dtype))
        self.values.index_copy_(2, lines, values.to(self.values.dtype))
        return self.keys, self.values

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.keys.shape[2], 0

    def get_seq_length(self) -> torch.Tensor:
        return self._position

    def get_max_length(self) -> int:
        return self.keys.shape[2]


def _tie_sizes(pairs: list[Pair], batch: int) -> None:
    """Export gives every axis of every tensor a symbol of its own."""
    for tensor in (tensor for pair in pairs for tensor in pair):
        torch._check(tensor.shape[0] == batch)
        torch._check(tensor.shape[2] == pairs[0][0].shape[2])
        int(tensor.shape[1]), int(tensor.shape[3])


def _on_buffers(
    forward: Callable[..., Any],
    arguments: dict[str, Any],
    prefix: str,
    pairs: list[Pair],
    cross_pairs: list[Pair] | None,
    position: torch.Tensor,
) -> tuple[torch.Tensor, Any, list[Pair]]:
    """The logits, the model's results without the cache, and cross-attention's keys and values if they are new."""
    batch = next(iter(arguments.values())).shape[0]
    _tie_sizes(pairs, batch)
    cache = caches.Cache(layers=[_BufferLayer(pair, position) for pair in pairs])
    cross = caches.DynamicCache()
    if cross_pairs is not None:
        _tie_sizes(cross_pairs, batch)
        for keys, values in cross_pairs:
            cross.layers.append(layer := caches.DynamicLayer())
            layer.keys, layer.values, layer.is_initialized = keys, values, True
        cache = caches.EncoderDecoderCache(cache, cross)
    if (mask := arguments.get(prefix + "attention_mask")) is not None:
        torch._check(mask.shape[0] == batch)
        torch._check(mask.shape[1] == pairs[0][0].shape[2])
    results = forward(**arguments, past_key_values=cache)
    rest = type(results)(**{name: value for name, value in results.items() if name != "past_key_values"})
    return results.logits, rest, [] if cross_pairs else [(layer.keys, layer.values) for layer in cross.layers]


def _step(forward: Callable[..., Any], arguments: dict[str, Any], prefix: str, *state: Any) -> Any:
    """Also moves the positions on by one, so that the step after a token needs nothing but the next."""
    # The model gets copies, since a write after it has taken views would have PyTorch trace it all again.
    ids = {name: value for name, value in arguments.items() if name == prefix + "position_ids" and value is not None}
    pairs, cross_pairs, position = state
    results = _on_buffers(
        forward, arguments | {name: x.clone() for name, x in ids.items()}, prefix, pairs, cross_pairs, position.clone()
    )
    for positions in (position, *ids.values()):
        positions.add_(1)
    return results


# One trace serves prompts and single tokens. An encoder-decoder's first step also fills cross-attention's cache.
_STEP = Task(_step, Favourite.ONE_TOKEN, ignores_ones=True)
_FIRST_STEP = Task(_step, Favourite.RARE, ignores_ones=True)


def _own_part(cache: Any) -> Any:
    return cache.self_attention_cache if type(cache) is caches.EncoderDecoderCache else cache


def is_supported(cache: Any) -> bool:
    own = _own_part(cache)
    parts = [own] if own is cache else [own, cache.cross_attention_cache]
    return all(
        type(part) in (caches.DynamicCache, caches.StaticCache)
        and not part.offloading
        and all(type(layer) in _LAYERS for layer in part.layers)
        for part in parts
    )


def _pairs_of(cache: Any) -> list[Pair]:
    return [(layer.keys, layer.values) for layer in cache.layers if layer.is_initialized]


_LIMITS: weakref.WeakKeyDictionary[Any, float] = weakref.WeakKeyDictionary()


def expect_at_most(cache: Any, length: float) -> None:
    """Keeps its buffers from growing further than a call of `generate` can go."""
    _LIMITS[_own_part(cache)] = length


def _round_up(count: int, step: int) -> int:
    return -(-count // step) * step


def _show(pair: Pair, length: int, layer: Any) -> Pair:
    layer.keys, layer.values = views = tuple(x.narrow(2, 0, length) for x in pair)
    layer.dtype, layer.device, layer.is_initialized = pair[0].dtype, pair[0].device, True
    return views


class Buffers:
    """The first `length` positions of a cache. Those that the cache can see are never written again."""

    def __init__(self, cache: Any, examples: list[Pair], batch: int) -> None:
        self.length = self._exported = int(cache.get_seq_length())
        self._shown: list[Pair] = []
        self._examples, self._batch, self._capacity = examples, batch, 0
        self.pairs: list[Pair] = _pairs_of(cache) if self.length else []

    def is_shown_by(self, cache: Any) -> bool:
        """Whether the cache is as `export` left it, and not reordered, cropped or extended."""
        pairs = _pairs_of(cache)
        return (
            self.length == self._exported
            and 0 < len(pairs) == len(self._shown)
            and all(now[0] is then[0] and now[1] is then[1] for now, then in zip(pairs, self._shown, strict=True))
        )

    def has_room(self, count: int) -> bool:
        return self.length + count <= self._capacity

    def reserve(self, count: int, cache: Any) -> None:
        """Makes room for `count` more positions, a layer at a time, so that two sets of buffers never exist."""
        if self.has_room(count):
            return
        needed = self.length + count
        capacity = _round_up(needed + needed // 4, _CAPACITY_STEP)
        if needed <= (limit := _LIMITS.get(cache, 0)) < capacity:
            capacity = _round_up(int(limit), _LAST_CAPACITY_STEP)
        pairs = self.pairs = self.pairs or [()] * len(self._examples)
        self._capacity = 0  # Until all layers have moved.
        for index, example in enumerate(self._examples):
            larger = tuple(x.new_zeros(self._batch, x.shape[1], capacity, x.shape[3]) for x in example)
            for new, contents in zip(larger, pairs[index], strict=False):
                # A sliding window has kept only the last positions.
                kept = min(self.length, contents.shape[2])
                new[:, :, self.length - kept : self.length] = contents[:, :, :kept]
            pairs[index] = larger
            if len(self._shown) == len(pairs):
                self._shown[index] = _show(larger, self._exported, cache.layers[index])
        self._capacity = capacity

    def export(self, cache: Any) -> None:
        """Brings the cache up to date: with views where it is a plain one, and otherwise by its own means."""
        self._shown = []
        for index, pair in enumerate(self.pairs):
            layer = cache.layers[index] if index < len(cache.layers) else None
            if layer is not None and type(layer) is caches.DynamicLayer:
                self._shown.append(_show(pair, self.length, layer))
            else:
                cache.update(*(x[:, :, self._exported : self.length] for x in pair), index)
        self._exported = self.length


_BUFFERS: weakref.WeakKeyDictionary[Any, Buffers] = weakref.WeakKeyDictionary()


class Decoding:
    """A call with a cache, which can be continued a token at a time."""

    def __init__(
        self, forward: CachedForward, kwargs: dict[str, Any], prefix: str, main: str, examples: list[Pair]
    ) -> None:
        self._forward, self._prefix, self._cache = forward, prefix, kwargs["past_key_values"]
        self.tokens = kwargs[main]
        kwargs = kwargs | {"return_dict": True}  # Some callers leave it to the config, which must not cause a build.
        self._arguments = {main: self.tokens} | {k: kwargs[k] for k in sorted(kwargs.keys() - _NOT_ARGUMENTS)}
        batch, self._count = self.tokens.shape[:2]
        if isinstance(kept := kwargs.get("logits_to_keep"), int) and kept > 1:
            # As positions, they serve every number of guessed tokens.
            first = max(self._count - kept, 0)
            self._arguments["logits_to_keep"] = torch.arange(first, self._count, device=self.tokens.device)
        if (ids := kwargs.get(prefix + "position_ids")) is not None:
            self._arguments[prefix + "position_ids"] = ids.clone()

        own = _own_part(self._cache)
        buffers = _BUFFERS.get(own)
        if buffers is None or not buffers.is_shown_by(own):
            buffers = _BUFFERS[own] = Buffers(own, examples, batch)
        self._buffers = buffers
        self._position = torch.full((), buffers.length, device=self.tokens.device)
        self._repeat: Callable[[], Any] = lambda: None

    def eager_logits(self) -> torch.Tensor:
        """Those of a step that PyTorch makes on the buffers."""
        task, forward, arguments = self._call()
        return task.function(forward, *arguments)[0]

    def _call(self) -> tuple[Task, Callable[..., Any], tuple[Any, ...]]:
        self._buffers.reserve(self._count, _own_part(self._cache))
        pairs, name = self._buffers.pairs, self._prefix + "attention_mask"
        if (mask := self._arguments.get(name)) is not None:
            # Later positions are shown in advance, since causality hides them until their turn.
            self._arguments[name] = torch.nn.functional.pad(mask, (0, pairs[0][0].shape[2] - mask.shape[1]), value=1)
        cross = None
        if self._cache is not _own_part(self._cache):
            cross = _pairs_of(self._cache.cross_attention_cache) if any(self._cache.is_updated.values()) else []
        task = _FIRST_STEP if cross == [] else _STEP
        return task, self._forward.original, (self._arguments, self._prefix, pairs, cross, self._position)

    def step(self) -> Any:
        """The model's results, without the cache."""
        return self._run(self._call())

    def _run(self, call: tuple[Task, Callable[..., Any], tuple[Any, ...]]) -> Any:
        _, results, cross_pairs = self._forward.engines.run(*call)
        self._buffers.length += self._count
        for index, pair in enumerate(cross_pairs):
            self._cache.cross_attention_cache.update(*pair, index)
            self._cache.is_updated[index] = True
        return results

    def next_logits(self) -> torch.Tensor:
        """The same for whatever `tokens` now holds, at the least cost. The weights are taken not to have changed."""
        results = self._repeat() if self._buffers.has_room(1) else None
        if results is None:
            self._repeat = lambda: None  # It holds the old buffers.
            logits = self._run(call := self._call()).logits
            self._repeat = self._forward.engines.repeater(*call)
            return logits
        self._buffers.length += 1
        return results[0]

    def finish(self, unwanted: int = 0) -> None:
        """Updates the caller's cache with all steps but the last `unwanted`."""
        self._buffers.length -= unwanted
        self._buffers.export(_own_part(self._cache))


class CachedForward(Forward):
    """The forward of a model that generates."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("past_key_values") is None:
            return super().__call__(*args, **kwargs)
        by_name = kwargs | {"input_ids": args[0]} if len(args) == 1 and not self._prefix() else kwargs
        decoding = self.decoding(by_name) if by_name is not kwargs or not args else None
        if decoding is None:
            return super().__call__(*args, **kwargs)
        results = decoding.step()
        decoding.finish()
        return type(results)(**results, past_key_values=kwargs["past_key_values"])

    def _prefix(self) -> str:
        config: Any = self.module.config
        return "decoder_" if config.is_encoder_decoder else ""

    def decoding(self, kwargs: dict[str, Any]) -> Decoding | None:
        """None for a call that is not one of plain inference on a plain cache."""
        config: Any = self.module.config
        prefix, cache = self._prefix(), kwargs["past_key_values"]
        main = next((prefix + n for n in ("input_ids", "inputs_embeds") if kwargs.get(prefix + n) is not None), None)
        if main is None or not is_supported(cache) or torch.is_grad_enabled() or is_being_recorded():
            return None

        def setting(name: str) -> Any:
            return getattr(config, name, None) if kwargs.get(name) is None else kwargs[name]

        if not setting("return_dict") or setting("use_cache") is False or setting("output_attentions"):
            return None
        if setting("is_causal") is False:
            return None
        mask = kwargs.get(prefix + "attention_mask")
        expected = (len(kwargs[main]), int(cache.get_seq_length()) + kwargs[main].shape[1])
        if mask is not None and getattr(mask, "shape", None) != expected:
            return None
        notes, autocast = self.engines.notes(), autocast_state()  # It decides the dtype of keys and values.
        if autocast not in notes:
            notes[autocast] = self._probe(kwargs, prefix, main)
        return Decoding(self, kwargs, prefix, main, notes[autocast]) if notes[autocast] else None

    def _probe(self, kwargs: dict[str, Any], prefix: str, main: str) -> list[Pair]:
        """Empty tensors like each layer's keys and values. None of them if buffers do not give the model's results."""

        def with_new_cache() -> dict[str, Any]:
            cache = caches.DynamicCache()
            if _own_part(kwargs["past_key_values"]) is not kwargs["past_key_values"]:
                cache = caches.EncoderDecoderCache(cache, caches.DynamicCache())
            return kwargs | {"past_key_values": cache}

        if (mask := kwargs.get(prefix + "attention_mask")) is not None:
            kwargs = kwargs | {prefix + "attention_mask": mask[:, -kwargs[main].shape[1] :]}
        results = self.original(**(call := with_new_cache()))
        with contextlib.suppress(Exception):  # The model's code asks something of a cache that buffers cannot give.
            expected = results.logits[:, -1]
            pairs = _pairs_of(_own_part(call["past_key_values"]))
            examples = [tuple(x.new_empty(0, x.shape[1], 0, x.shape[3]) for x in pair) for pair in pairs]
            if agree([Decoding(self, with_new_cache(), prefix, main, examples).eager_logits()[:, -1]], [expected]):
                return examples
        return []
