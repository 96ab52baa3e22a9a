import copy

import pytest
import torch

from bench import accuracy, runners, zoo

SMALL = {
    "encoder": zoo.bert(hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32),
    "decoder": zoo.llama_decode(32, 32, 2, 2, 1, 100),
}


@pytest.fixture(autouse=True)
def small_models(monkeypatch):
    monkeypatch.setattr(zoo, "MODELS", SMALL)
    with torch.no_grad():
        yield


def failed_checks(name, spoil):
    model, example = zoo.build(name, 2, "cpu", torch.float16)
    judge = accuracy.Judge(model, example)
    model(*example)
    return [check.name for check in judge.check(spoil(model)) if not check.passed]


@pytest.mark.parametrize("name", SMALL)
def test_the_model_itself_is_right(name):
    assert failed_checks(name, lambda model: model) == []


def test_ignoring_the_mask_is_wrong():
    failed = failed_checks("encoder", lambda model: lambda ids, mask: model(ids, torch.ones_like(mask)))
    assert failed == ["output 1", "output 2"]


def test_nan_is_wrong():
    assert len(failed_checks("encoder", lambda model: lambda *inputs: model(*inputs) * torch.nan)) == 3


def test_leaving_the_cache_unwritten_is_wrong():
    assert "written cache rows" in failed_checks("decoder", copy.deepcopy)


def test_a_stray_write_to_the_cache_is_wrong():
    def spoil(model):
        def call(*inputs):
            model.v1[0, 0, 500, 0] += 0.01
            return model(*inputs)

        return call

    assert "other cache rows" in failed_checks("decoder", spoil)


def test_each_timed_call_has_new_addresses():
    inputs, outputs = [], []

    def function(x):
        y = x + 1
        inputs.append(x.data_ptr())
        outputs.append(y.data_ptr())
        return y

    call = runners.rotating(function, (torch.zeros(4),))
    for _ in range(4):
        call()
    assert len(set(inputs)) == len(set(outputs)) == 4
