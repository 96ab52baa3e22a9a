"""Greedy search and sampling for accelerated models, with the host a step ahead of the GPU.

transformers' own loop launches some twenty small kernels for each token and then waits for the GPU, which costs more
than a compiled step. This one gives the same processors and criteria the same arguments in the same order, but queues
the next step before it looks at a token. Beam search and assisted decoding keep transformers' loops.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from transformers import EosTokenCriteria, GenerationMixin, MaxLengthCriteria, StoppingCriteriaList
from transformers.generation import GenerateDecoderOnlyOutput, GenerateEncoderDecoderOutput

from tensorweld._accelerate.decoding import CachedForward, Decoding, expect_at_most, is_supported
from tensorweld._accelerate.hooks import Hook

_their_sample = GenerationMixin._sample


class _NeverCompile(Hook):
    """With a static cache, `generate` would hand the forward to Inductor."""

    def original(self, *_: Any) -> bool:
        return False

    __call__ = original


class _KeepMask(Hook):
    """And it would expand the mask for that cache, which the engine does as it goes."""

    def original(self, attention_mask: Any, **_: Any) -> Any:
        return attention_mask

    __call__ = original


def prepare(model: Any) -> None:
    vars(model)["_valid_auto_compile_criteria"] = _NeverCompile()
    if not hasattr(type(model), "create_masks_for_generate"):
        vars(model)["create_masks_for_generate"] = _KeepMask()


def _suits(model: Any, input_ids: torch.Tensor, config: Any, kwargs: dict[str, Any]) -> bool:
    """Whether nothing but the token and its position changes from step to step, and nothing else watches steps."""
    return (
        isinstance(model.forward, CachedForward)
        and not (model._forward_hooks or model._forward_pre_hooks or model.is_remote_code())
        and all(
            getattr(getattr(model, name), "__func__", None) is getattr(GenerationMixin, name)
            for name in ("prepare_inputs_for_generation", "_update_model_kwargs_for_generation")
        )
        and not (config.output_attentions or config.output_hidden_states or model.config.output_attentions)
        and kwargs.get("use_cache", False)
        and is_supported(kwargs.get("past_key_values"))
        and input_ids.device == model.device
    )


class _Stopping:
    """Decides on the host which rows have ended. Only unusual criteria launch kernels."""

    def __init__(self, criteria: Any, batch: int, device: torch.device, streamer: Any) -> None:
        self.finished = [False] * batch
        self.pads = any(hasattr(criterion, "eos_token_id") for criterion in criteria)
        ends = [each.eos_token_id.flatten().tolist() for each in criteria if type(each) is EosTokenCriteria]
        self._ends = {token for tokens in ends for token in tokens}
        self._limits = [each for each in criteria if type(each) is MaxLengthCriteria]
        self.max_length = min((each.max_length for each in self._limits), default=math.inf)
        self.positions = min((each.max_position_embeddings or math.inf for each in self._limits), default=math.inf)
        self._others = StoppingCriteriaList(c for c in criteria if type(c) not in (EosTokenCriteria, MaxLengthCriteria))
        self._streamer = streamer
        self._stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
        self._copied = torch.cuda.Event() if self._stream else None

    def begin(self, ids: torch.Tensor, tokens: torch.Tensor, scores: Any) -> None:
        """Queues the copies that `end` waits for."""
        is_queued = self._copied is not None
        self._length = ids.shape[1]
        for limit in self._limits if self._length > self.positions else ():
            limit(ids, scores)  # For its warning.
        self._done = self._others(ids, scores).to("cpu", non_blocking=is_queued) if self._others else None
        self._tokens = tokens.to("cpu", non_blocking=is_queued)
        if self._copied:
            self._copied.record(self._stream)

    def end(self) -> bool:
        """Whether every row has ended."""
        if self._copied:
            self._copied.synchronize()
        if self._streamer is not None:
            self._streamer.put(self._tokens.clone())
        done = self.finished if self._done is None else self._done.tolist()
        rows = zip(self.finished, done, self._tokens.tolist(), strict=True)
        self.finished = [before or now or token in self._ends for before, now, token in rows]
        return all(self.finished) or self._length >= self.max_length


class _Choice:
    """Turns logits into tokens, and keeps the scores and logits that were asked for."""

    def __init__(self, processors: Any, config: Any, device: torch.device) -> None:
        self._processors, self._samples = processors, config.do_sample
        self.scores: Any = () if config.return_dict_in_generate and config.output_scores else None
        self.logits: Any = () if config.return_dict_in_generate and config.output_logits else None
        self._needs_scores = processors or config.do_sample or self.scores is not None or self.logits is not None
        self._pad = None if config._pad_token_tensor is None else config._pad_token_tensor.to(device)
        self._finished: tuple[list[bool], Any] = [], None

    def __call__(self, ids: torch.Tensor, logits: torch.Tensor, finished: list[bool] | None) -> torch.Tensor:
        scores = logits = logits[:, -1]
        if self._needs_scores:
            logits = logits.to(torch.float32, copy=True)
            scores = self._processors(ids, logits)
            self.scores = None if self.scores is None else (*self.scores, scores)
            self.logits = None if self.logits is None else (*self.logits, logits)
        tokens = torch.multinomial(scores.softmax(-1), 1).squeeze(1) if self._samples else scores.argmax(-1)
        if finished is None or not any(finished):
            return tokens
        if self._finished[0] != finished:
            self._finished = finished, torch.tensor(finished, device=tokens.device)
        return torch.where(self._finished[1], self._pad, tokens)  # type: ignore[arg-type]


class _Steps:
    """The model's logits for the prompt, and then for one token after another."""

    def __init__(self, model: Any, ids: torch.Tensor, config: Any, kwargs: dict[str, Any]) -> None:
        self._model, self._ids, self._config, self._kwargs = model, ids, config, kwargs
        self._decoding: Decoding | None = None

    def first(self) -> torch.Tensor:
        is_first = not self._config.is_assistant
        return self._note(self._model._prefill(self._ids, self._config, self._kwargs, is_first_iteration=is_first))

    def _note(self, outputs: Any) -> torch.Tensor:
        both = self._model.config.is_encoder_decoder
        self._kwargs = self._model._update_model_kwargs_for_generation(outputs, self._kwargs, is_encoder_decoder=both)
        return outputs.logits

    def start(self, ids: torch.Tensor) -> bool:
        """Whether steps can be taken back, which they can once they go to buffers of our own."""
        if self._decoding is None:
            self._inputs = self._model.prepare_inputs_for_generation(ids, next_sequence_length=1, **self._kwargs)
            self._decoding = self._model.forward.decoding(self._inputs | {"return_dict": True})
        return self._decoding is not None

    def after(self, tokens: torch.Tensor) -> torch.Tensor:
        if self._decoding is None:
            return self._note(self._model(**self._inputs, return_dict=True))
        self._decoding.tokens.copy_(tokens)
        return self._decoding.next_logits()

    def finish(self, unwanted: int, is_cache_seen: bool) -> None:
        if self._decoding is not None and is_cache_seen:
            self._decoding.finish(unwanted)
        self._model.forward.engines.synchronize()


@functools.wraps(_their_sample)
def _sample(
    self: Any,
    input_ids: torch.Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    synced_gpus: bool = False,
    streamer: Any = None,
    **kwargs: Any,
) -> Any:
    config, ids = generation_config, input_ids
    if synced_gpus or not _suits(self, ids, config, kwargs):
        return _their_sample(self, ids, logits_processor, stopping_criteria, config, synced_gpus, streamer, **kwargs)
    cache = kwargs["past_key_values"]
    stopping = _Stopping(stopping_criteria, len(ids), ids.device, streamer)
    choice = _Choice(logits_processor, config, ids.device)
    expect_at_most(cache, stopping.max_length)
    steps = _Steps(self, ids, config, kwargs)
    logits = steps.first()
    while True:
        tokens = choice(ids, logits, stopping.finished if stopping.pads else None)
        del logits  # The next take their memory.
        column = tokens[:, None]
        ids = torch.cat([ids, column], 1)
        stopping.begin(ids, tokens, choice.scores)
        # A step beyond the model's positions could fail, so it is made only when it is known to be wanted.
        is_ahead = ids.shape[1] < min(stopping.max_length, stopping.positions) and steps.start(ids)
        if is_ahead:
            logits = steps.after(column)
        if stopping.end():
            break
        if not is_ahead:
            steps.start(ids)
            logits = steps.after(column)
    steps.finish(int(is_ahead), config.return_dict_in_generate or getattr(cache, "_is_user_defined", False))
    if streamer is not None:
        streamer.end()
    if not config.return_dict_in_generate:
        return ids
    kind = GenerateEncoderDecoderOutput if self.config.is_encoder_decoder else GenerateDecoderOnlyOutput
    return kind(sequences=ids, scores=choice.scores, logits=choice.logits, past_key_values=cache)


# `generate` looks its loop up on the class. Models that are not accelerated go straight on to transformers' own.
GenerationMixin._sample = _sample
