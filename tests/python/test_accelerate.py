"""`accelerate` on plain modules."""

import copy
import dataclasses
import gc
import inspect
import logging
import pickle
import threading
import weakref
from argparse import Namespace
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import tensorweld
from checking import MYSTERY, Function, assert_all_close, device_of, mystery
from tensorweld._accelerate import stamps
from tensorweld._pytorch import memory


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(16, 32), nn.BatchNorm1d(32), nn.Linear(32, 8)
        self.scale, self.offsets = {"default": 2.0}, [torch.tensor(0.5)]

    def forward(self, x, *, negate=False):
        y = self.last(self.norm(self.first(x)).relu()) * self.scale["default"] + self.offsets[0]
        return {"y": -y if negate else y, "x": x}


def accelerated(model, backend="cpu", **options):
    return tensorweld.accelerate(model.eval().to(device_of(backend)), backend=backend, **options)


@torch.no_grad()
def agree(model, *args, **kwargs):
    # cuDNN takes a batch norm's tensors as if to write them, which would count as a change of the weights.
    with stamps.only_reading([*model.parameters(), *model.buffers()]):
        expected = type(model).forward(model, *args, **kwargs)
    assert_all_close(model(*args, **kwargs), expected, expected, False, "output")


def counts(model):
    """Builds, refits and calls left to PyTorch."""
    report = tensorweld.report(model)
    return len(report.builds), report.refits, report.eager_calls.total()


def test_one_build_serves_every_batch(backend):
    model = accelerated(Network(), backend)
    assert "Nothing has been compiled yet" in str(tensorweld.report(model))
    for batch in (1, 5, 2, 1):
        agree(model, torch.randn(batch, 16, device=device_of(backend)))
    report = tensorweld.report(model)
    assert isinstance(report, tensorweld.Report) and (report.backend, report.fallback_ops) == (backend, [])
    assert report.steps and counts(model) == (1, 0, 0)
    agree(model, torch.randn(3, 16, device=device_of(backend)), negate=True)
    assert "Network: a call with other arguments" in str(tensorweld.report(model))


def test_it_stays_the_same_module():
    model, x = Network().eval(), torch.randn(2, 16)
    keys, signature = list(model.state_dict()), inspect.signature(model.forward)
    assert tensorweld.accelerate(tensorweld.accelerate(model)) is model and type(model) is Network
    agree(model, x)
    assert (list(model.state_dict()), inspect.signature(model.forward)) == (keys, signature)
    torch.testing.assert_close(tensorweld.compile(model, x)(x), model(x))
    for other in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        other.last.bias.data += 1
        agree(other, x)
        assert counts(other) == (1, 0, 0) and not torch.equal(other(x)["y"], model(x)["y"])


def test_weights_are_never_stale(backend):
    model, x = accelerated(Network(), backend), torch.randn(2, 16, device=device_of(backend))
    early_alias = model.first.weight.data[1]
    agree(model, x)
    changes = [
        lambda: model.first.weight.data.add_(0.5),
        lambda: early_alias.neg_(),
        lambda: model.state_dict()["norm.running_var"].data.mul_(3),
        lambda: model.load_state_dict(Network().state_dict()),
        lambda: setattr(model.last, "bias", nn.Parameter(model.last.bias + 1)),
        lambda: setattr(model.last.weight, "data", model.last.weight.data * 2),
    ]
    for number, change in enumerate(changes, 1):
        change()
        agree(model, x)
        agree(model, x)
        assert counts(model) == (1, number, 0)
    model.offsets[0].add_(1)
    agree(model, x)


@torch.no_grad()
def test_a_call_that_was_queued_before_a_change_was_seen_leaves_no_trace(backend):
    model, device = accelerated(nn.Sequential(nn.Embedding(4, 8), nn.LeakyReLU()), backend), device_of(backend)
    small = model[0]

    def settle(token):
        for _ in range(4):
            agree(model, torch.tensor([token, 0], device=device))

    settle(3)
    model[1].negative_slope = 0.5
    settle(3)
    model[0] = nn.Embedding(9, 8, device=device)
    settle(8)
    model[0] = small
    settle(3)


def test_weights_that_numpy_shares_are_compared():
    model, x = accelerated(Network()), torch.randn(2, 16)
    array = model.last.bias.detach().numpy()
    agree(model, x)
    agree(model, x)
    array += 1
    agree(model, x)
    assert counts(model) == (1, 1, 0)


def test_two_models_with_one_weight_both_see_it_change():
    models, x = [accelerated(Network()), accelerated(Network())], torch.randn(2, 16)
    models[1].first = models[0].first
    for _ in range(2):
        for model in models * 2:
            agree(model, x)
        models[0].first.bias.data += 1
    assert [counts(model) for model in models] == [(1, 1, 0)] * 2


def test_layers_attributes_and_dtypes_may_change():
    model, x = accelerated(Network()), torch.randn(2, 16)
    for scale in (2.0, 3.0, 2.0):
        model.scale["default"] = scale
        agree(model, x)
    assert counts(model)[0] == 2
    model.norm = nn.Tanh()
    agree(model, x)
    agree(model.double(), x.double())
    assert counts(model)[::2] == (4, 0)


def test_a_converted_model_s_old_weights_are_freed_and_its_return_needs_no_build(backend):
    model, x = accelerated(nn.Sequential(nn.Linear(16, 32)), backend), torch.randn(2, 16, device=device_of(backend))
    agree(model, x)
    old = weakref.ref(model[0].weight.untyped_storage())
    model.to("cpu", torch.float64)
    gc.collect()
    assert old() is None and (backend == "cpu" or tensorweld.report(model).weight_bytes == 0)
    agree(model.to(x.device, x.dtype), x)
    assert counts(model) == (1, 1, 0)


def test_weights_that_do_not_fit_twice_are_read_where_they_are(backend, monkeypatch):
    monkeypatch.setattr("tensorweld._pytorch.memory.can_read_in_place", lambda *_: True)
    monkeypatch.setattr("tensorweld._pytorch.memory.has_room_for_copies", lambda *_: False)
    model, x = accelerated(Network(), backend), torch.randn(3, 16, device=device_of(backend))
    for _ in range(2):
        agree(model, x)
        with torch.no_grad():
            assert torch.equal(model(x)["y"], model(x)["y"])
        model.first.weight.data += 1
    report = tensorweld.report(model)
    assert "no room" in report.builds[0] and report.weight_bytes < model.first.weight.nbytes
    assert counts(model) == (1, 1, 0)


def test_a_branch_on_a_size_of_one_is_taken():
    model = accelerated(Function(lambda x: x + 1 if x.shape[0] == 1 else x * 2))
    for batch in (1, 3, 1, 4):
        agree(model, torch.randn(batch, 4))
    assert counts(model)[::2] == (2, 0)


def test_each_shape_can_have_its_own_build():
    model = accelerated(Network(), dynamic_shapes=False)
    for batch in (2, 3, 2):
        agree(model, torch.randn(batch, 16))
    assert counts(model) == (2, 0, 0)


def test_state_is_written_once_a_call():
    model = accelerated(Function(lambda x, total: x * 1 + total.add_(x.sum(0)), total=torch.zeros(4)))
    with torch.no_grad():
        assert [model(torch.ones(2, 4))[0, 0].item() for _ in range(3)] == [3, 5, 7]
        model.total = torch.zeros(4)
        assert [model(torch.ones(2, 4))[0, 0].item() for _ in range(2)] == [3, 5]


def test_gradients_are_pytorch_s():
    model, x = accelerated(Network()), torch.randn(4, 16)
    plain = type(model).forward(model, x)["y"].square().sum()
    model(x)["y"].square().sum().backward()
    torch.testing.assert_close(model.first.weight.grad, torch.autograd.grad(plain, model.first.weight)[0])
    assert counts(model) == (1, 0, 0)
    model.train()(x)["y"].sum().backward()
    assert model.norm.num_batches_tracked == 1 and counts(model)[2] == 1


def test_hooks_within_are_called():
    model, seen = accelerated(Network()), []
    agree(model, torch.randn(2, 16))
    with model.first.register_forward_hook(lambda *_: seen.append(1)), torch.no_grad():
        model(torch.randn(2, 16))
    agree(model, torch.randn(2, 16))
    assert seen == [1] and counts(model)[0] == 1 and "Linear in it has hooks" in str(tensorweld.report(model))


def test_a_model_that_counts_its_calls_is_left_to_pytorch():
    class Counting(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x * self.calls

    model = accelerated(Counting())
    assert [model(torch.ones(2))[0].item() for _ in range(8)] == list(range(1, 9))
    assert counts(model) == (0, 0, 8)


def test_the_parts_of_what_cannot_be_traced_are_compiled():
    class Branching(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList([Network()])

        def forward(self, x):
            return self.blocks[0](x if x.sum() > 0 else -x)

    model, x = tensorweld.accelerate(Branching().eval()), torch.randn(2, 16)
    expected = copy.deepcopy(model.blocks[0])(x if x.sum() > 0 else -x)
    with pytest.warns(UserWarning, match="leaves Branching.forward to PyTorch"):
        model(x)
    torch.testing.assert_close(model(-x), expected)
    assert tensorweld.report(model).builds == ["blocks.0: the first call"]
    with pytest.raises(tensorweld.Error, match="could not capture"):
        accelerated(Branching())(x)


def test_an_operator_that_cannot_be_compiled_is_reported():
    model = tensorweld.accelerate(nn.Sequential(nn.Linear(4, 4), Function(mystery)).eval())
    with pytest.warns(UserWarning, match="leaves these operators"):
        for _ in range(2):
            model[0].bias.data += 1
            agree(model, torch.randn(2, 4))
    assert tensorweld.report(model).fallback_ops == [MYSTERY]


def test_threads_may_make_the_first_calls_together(backend):
    model = accelerated(Network(), backend)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda batch: agree(model, torch.randn(batch, 16, device=device_of(backend))), range(2, 14)))
    assert counts(model)[::2] == (1, 0)


def test_profile_names_the_model_s_own_layers(backend):
    model = accelerated(Network(), backend)
    profile = tensorweld.profile(model, torch.randn(3, 16, device=device_of(backend)), negate=True)
    assert {"first", "last"} <= {layer for step in profile.steps for layer in step.layers}
    assert len(profile.microseconds) == len(profile.steps)


def test_bad_arguments():
    for attempt, message in [
        (lambda: tensorweld.accelerate("model.onnx"), "expected a torch.nn.Module"),
        (lambda: tensorweld.accelerate(Network(), backend="gpu"), "gpu"),
        (lambda: tensorweld.accelerate(Network(), dynamic_shapes={0: None}), "True or False"),
        (lambda: tensorweld.accelerate(Network(), precision="fp16", keep_float32=["frist"]), "got 'frist'"),
        (lambda: tensorweld.accelerate(Network(), keep_float32=["first"]), "only under a lower precision"),
        (lambda: tensorweld.profile(Network()), "has been accelerated"),
        (lambda: tensorweld.report(Network()), "has not been given"),
    ]:
        with pytest.raises(tensorweld.Error, match=message):
            attempt()
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        accelerated(Network())(torch.randn(2, 5))


class Custom(nn.Module):
    """A layer, any attributes, and `function(self, x)` for a forward."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.layer, self.function = nn.Linear(4, 4), function
        vars(self).update(attributes)

    def forward(self, x):
        return self.function(self, x)


class Plain:
    k = 2

    def __init__(self, **attributes):
        vars(self).update(attributes)

    def get(self):
        return self.k


@dataclasses.dataclass(slots=True)
class Slotted:
    k: object


@pytest.mark.parametrize(
    ("held", "read", "change"),
    [
        (Namespace(inner=Namespace(k=2)), lambda h: h.inner.k, lambda h: setattr(h.inner, "k", 3)),
        (Namespace(k=torch.ones(4)), lambda h: h.k, lambda h: h.k.add_(1)),
        ([nn.Linear(4, 4)], lambda h: h[0].bias, lambda h: h[0].bias.data.add_(1)),
        (np.ones(4, np.float32), torch.from_numpy, lambda h: h.fill(3)),
        (torch.ones(2), lambda h: h.tolist()[1], lambda h: h.add_(1)),
        (torch.ones(()), lambda h: torch.full((4,), h), lambda h: h.add_(1)),
        (Plain(a=Plain(b=[Plain()])), lambda h: h.a.b[0].get(), lambda h: setattr(h.a.b[0], "k", 3)),
        (Plain(a=Plain(k=torch.ones(4))), lambda h: h.a.k, lambda h: h.a.k.add_(1)),
        (Slotted(Slotted(2)), lambda h: h.k.k, lambda h: setattr(h.k, "k", 3)),
        (Plain().get, lambda h: h(), lambda h: setattr(h.__self__, "k", 3)),
    ],
    ids=[
        *("setting", "tensor", "unregistered module", "array", "list of numbers", "number"),
        *("nested object", "tensor in one", "slots", "method"),
    ],
)
def test_changes_within_an_attribute_are_followed(held, read, change):
    model, x = accelerated(Custom(lambda self, x: self.layer(x) * read(self.held), held=held)), torch.randn(2, 4)
    agree(model, x)
    change(held)
    agree(model, x)
    assert sum(counts(model)[:2]) == 2 and counts(model)[2] == 0


def test_objects_that_calls_do_not_use_are_not_watched():
    def forward(self, x):
        self.trainer.log.debug("called")
        return x * self.trainer.options.k

    trainer, x = Plain(progress=Plain(step=0), options=Plain(), log=logging.getLogger(__name__)), torch.randn(2, 4)
    model = accelerated(Custom(forward, trainer=trainer))
    for trainer.progress.step in range(3):
        trainer.log.getChild(str(trainer.progress.step))
        agree(model, x)
    assert counts(model) == (1, 0, 0) and "__getattribute__" not in vars(Plain)
    trainer.options = Plain(k=3)
    agree(model, x)
    trainer.options.k = 4
    agree(model, x)


def recurrent(self, x):
    self.state = (self.layer(x) + self.state).tanh()
    return self.state


def recurrent_within_an_object(self, x):
    self.state.value = (self.layer(x) + self.state.value).tanh()
    return self.state.value


def recurrent_deep_within(self, x):
    self.state.inner.value = (self.layer(x) + self.state.inner.value).tanh()
    return self.state.inner.value


def windowed(self, x):
    self.state.append(x)
    return sum(self.state)


def scaled_by_the_last_batch(self, x):
    scale, self.state = self.state, x.shape[0]
    return x * scale


@pytest.mark.parametrize(
    ("function", "state"),
    [
        (recurrent, torch.zeros(1, 4)),
        (recurrent_within_an_object, Namespace(value=torch.zeros(1, 4))),
        (recurrent_deep_within, Plain(inner=Plain(value=torch.zeros(1, 4)))),
        (windowed, deque(maxlen=2)),
        (scaled_by_the_last_batch, 1),
    ],
)
@torch.no_grad()
def test_state_that_a_call_assigns_reaches_the_next(function, state):
    plain = Custom(function, state=state).eval()
    model = accelerated(copy.deepcopy(plain))
    for x in map(torch.randn, [(2, 4)] * 3 + [(1, 4), (2, 4)]):
        torch.testing.assert_close(model(x), plain(x))


def test_an_attribute_that_never_repeats_stops_causing_builds():
    model, x = accelerated(Custom(lambda self, x: x * self.step)), torch.randn(2, 4)
    for step in [*range(7), 6]:
        model.step = step
        agree(model, x)
    assert counts(model)[::2] == (4, 4)


@pytest.mark.filterwarnings("error:.*assigned during export")
def test_weights_that_a_hook_derives_are_compiled():
    model, x = accelerated(nn.Sequential(nn.utils.spectral_norm(nn.Linear(4, 4)))), torch.randn(2, 4)
    for _ in range(2):
        agree(model, x)
        model[0].weight_orig.data += 1
    assert counts(model) == (1, 1, 0)


def test_a_wrapper_around_the_accelerated_forward_counts_once():
    model, x = accelerated(nn.Linear(4, 4)), torch.randn(2, 4)
    inner = model.forward
    model.forward = lambda x: inner(x) * 2
    torch.testing.assert_close(model(x), nn.Linear.forward(model, x) * 2)
    assert counts(model) == (1, 0, 0)


@pytest.mark.parametrize("copy_of", [copy.copy, lambda model: model._replicate_for_data_parallel()])
def test_a_shallow_copy_has_its_own_attributes(copy_of):
    model, x = accelerated(Custom(lambda self, x: x * self.step, step=2)), torch.randn(2, 4)
    other = copy_of(model)
    other.step = 3
    torch.testing.assert_close((other(x), model(x)), (x * 3, x * 2))


def test_state_may_move_to_shared_memory():
    model = accelerated(Function(lambda x, total: x + total.add_(1), total=torch.zeros(4)))
    with torch.no_grad():
        assert [model(torch.zeros(4))[0].item() for _ in range(2)] == [1, 2]
        assert model.share_memory()(torch.zeros(4))[0] == model.total[0] == 3


def test_backward_is_that_of_the_module_as_it_was_called():
    plain, x = Network().eval(), torch.randn(4, 16)
    models = plain, accelerated(copy.deepcopy(plain))
    for model in models:
        y = model(x)["y"]
        model.train()
        y.square().sum().backward()
        model.last.weight.register_hook(lambda gradient: gradient * 2)
        model.eval()(x)["y"].sum().backward()
    torch.testing.assert_close(*([p.grad for p in model.parameters()] for model in models))


@torch.no_grad()
def test_what_watches_every_layer_or_operator_sees_them():
    model, x, seen = accelerated(nn.Sequential(nn.Linear(4, 4))), torch.randn(2, 4), []
    agree(model, x)
    with nn.modules.module.register_module_forward_hook(lambda layer, *_: seen.append(layer)):
        model(x)
    with FlopCounterMode(display=False) as counter:
        model(x)
    assert seen == [model[0], model] and counter.get_total_flops() == 2 * 2 * 4 * 4


def test_sparse_tensors_and_torchscript_are_left_to_pytorch():
    model, x = accelerated(Function(lambda x: x @ torch.ones(4, 4))), torch.randn(2, 4)
    torch.testing.assert_close(model(x), model(x.to_sparse()))
    if hasattr(torch.jit, "script"):
        model = accelerated(nn.Sequential(torch.jit.script(nn.Linear(4, 4))))
        agree(model, x)
        with pytest.raises(tensorweld.Error, match="not TorchScript"):
            tensorweld.accelerate(model[0])
        with pytest.raises(tensorweld.Error, match="script the model first"):
            torch.jit.script(nn.Sequential(accelerated(nn.Linear(4, 4))))


@pytest.mark.parametrize(("streams", "is_busy", "frees"), [([0], False, 1), ([0, 7], False, 0), ([0], True, 0)])
def test_a_build_frees_cublas_s_workspace_unless_it_may_be_in_use(streams, is_busy, frees, monkeypatch):
    freed, segments = [], [{"stream": stream, "allocated_size": 512} for stream in streams]
    cuda = Namespace(is_initialized=lambda: True, memory_snapshot=lambda: segments)
    private = Namespace(_cuda_clearCublasWorkspaces=lambda: freed.append(1))
    monkeypatch.setattr(memory, "torch", Namespace(cuda=cuda, _C=private))
    frames = {0: Namespace(f_code=(agree if is_busy else threading.Condition.wait).__code__)}
    monkeypatch.setattr(memory, "sys", Namespace(_current_frames=lambda: frames))
    model = accelerated(nn.Linear(4, 4))
    for _ in range(2):
        agree(model, torch.randn(2, 4))
    assert len(freed) == frees
