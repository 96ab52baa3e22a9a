"""Which models' requests may be joined, how tensors of each dtype travel, and how engines do."""

import json
import pickle

import numpy as np
import pytest
import torch
import transformers
from torch.nn import functional as F

import tensorweld
from onnx_checking import compile_on
from tensorweld import _core
from tensorweld._serve.protocol import Model

SHAPE = 5, 4, 6


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.weight = function, torch.nn.Parameter(torch.randn(64, 6))
        self.attention = torch.nn.MultiheadAttention(6, 2)

    def forward(self, x):
        return self.function(self, x)


def numbers(x):
    return torch.arange(x.shape[0])


def open_model(model, inputs, tmp_path, sizes=None):
    sizes = sizes or [{0: torch.export.Dim("batch", max=32)}] * len(inputs)
    engine = compile_on("cpu", model.eval(), inputs, dynamic_shapes=sizes)
    engine.save(tmp_path / "model.weld")
    return engine, _core.ModelInterface(tmp_path / "model.weld")


def assert_joinable(engine, interface, inputs):
    assert interface.why_unbatched is None
    alone = [engine.run({name: x[row : row + 1] for name, x in inputs.items()}) for row in range(SHAPE[0])]
    for name, together in engine.run(inputs).items():
        torch.testing.assert_close(together, torch.cat([outputs[name] for outputs in alone]))


INDEPENDENT = {
    "linear": lambda m, x: F.linear(x.flatten(0, 1), m.weight, m.weight[:, 0]).view(-1, 4, 64).softmax(1),
    "along rows": lambda m, x: torch.cat([x.cumsum(1), x.sort(2).values, F.pad(x[:, 1:], (0, 0, 1, 0))], 2).amax(1),
    "image": lambda m, x: F.max_pool2d(F.conv2d(x[:, None], m.weight[:3].view(3, 1, 2, 3)), 2).flatten(1),
    "length first": lambda m, x: m.attention(*[x.transpose(0, 1)] * 3)[0].transpose(0, 1).contiguous(),
    "own row": lambda m, x: x[numbers(x), x[:, :, 0].argmax(1)],
    "gather": lambda m, x: x.gather(1, x.argmax(1, keepdim=True)),
    "scatter": lambda m, x: x.scatter(1, x.argmax(1, keepdim=True), 0.0),
    "products": lambda m, x: F.layer_norm(x @ x.mT, [4]),
}
MIXING = {
    "mean": lambda m, x: x - x.mean(0),
    "largest": lambda m, x: x / x.max(),
    "softmax": lambda m, x: x.softmax(0),
    "scan": lambda m, x: x.cumsum(0),
    "sort": lambda m, x: x.sort(0).values,
    "flip": lambda m, x: x.flip(0),
    "roll": lambda m, x: x.roll(1, 0),
    "first row": lambda m, x: x + x[0],
    "count": lambda m, x: x / x.shape[0],
    "position": lambda m, x: x + numbers(x)[:, None, None],
    "numbers": lambda m, x: numbers(x),
    "weight by position": lambda m, x: x + m.weight[: x.shape[0], None],
    "pairs": lambda m, x: (x[:, 0] @ x[:, 0].T) @ x[:, 1],
    "other row": lambda m, x: x[(x[:, 0, 0] > 9).long()],
    "reshape": lambda m, x: x.flatten().view(24, -1).sum(0),
    "interleaved": lambda m, x: (x.flatten(0, 1) + x.transpose(0, 1).flatten(0, 1)).view(-1, 4, 6),
    "attention across rows": lambda m, x: m.attention(x, x, x)[0],
    "scatter across rows": lambda m, x: x.index_add(0, (x[:, 0, 0] > 9).long(), x),
    "no batch in the output": lambda m, x: (x, m.weight * 2),
    "size from data": lambda m, x: x + x.nonzero().sum(),
}


@pytest.mark.parametrize("case", INDEPENDENT)
def test_independent_rows(case, tmp_path):
    x = torch.randn(SHAPE)
    assert_joinable(*open_model(Function(INDEPENDENT[case]), (x,), tmp_path), {"x": x})


@pytest.mark.parametrize("case", MIXING)
def test_rows_that_mix(case, tmp_path):
    assert open_model(Function(MIXING[case]), (torch.randn(SHAPE),), tmp_path)[1].why_unbatched


def test_a_masked_transformer_has_independent_rows(tmp_path):
    config = transformers.BertConfig(vocab_size=50, hidden_size=24, num_hidden_layers=1, intermediate_size=16)
    ids = torch.randint(50, (SHAPE[0], 7))
    inputs = {"input_ids": ids, "attention_mask": (ids > 10).long().index_fill(1, torch.tensor(0), 1)}
    sizes = dict.fromkeys(inputs, (torch.export.Dim("batch", max=32), torch.export.Dim("length", max=32)))
    engine, interface = open_model(transformers.BertModel(config), inputs, tmp_path, sizes)
    assert_joinable(engine, interface, inputs)


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "float16", "bfloat16", "float64"])
def test_dtypes_on_the_wire(dtype, binary, tmp_path):
    x = (torch.rand(SHAPE) * 100).to(getattr(torch, dtype))
    _, interface = open_model(Function(lambda m, x: x.flip(1)), (x,), tmp_path)
    model = Model("flip", interface)
    tensor = model.metadata()["inputs"][0] | {"shape": SHAPE}
    data = x.view(torch.uint8).numpy().tobytes() if binary else b""
    tensor |= {"parameters": {"binary_data_size": len(data)}} if binary else {"data": x.tolist()}
    text = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": binary}}).encode()

    request = model.read_request(text + data, len(text))
    results = tensorweld.load(tmp_path / "model.weld", backend="cpu")._run_any(request.inputs)
    body, length = model.write_response(request, results)
    if binary:
        assert body[length:] == x.flip(1).view(torch.uint8).numpy().tobytes()
    else:
        assert json.loads(body)["outputs"][0]["data"] == x.flip(1).flatten().tolist()


def test_a_pickled_engine_keeps_its_back_end_and_results(backend):
    x = torch.randn(SHAPE).numpy()
    engine = compile_on(backend, torch.nn.Linear(6, 3), torch.from_numpy(x), dynamic_shapes=True)
    copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(engine))))
    assert (copy.backend, copy.report().fallback_ops) == (backend, [])
    np.testing.assert_array_equal(copy(x[:2]), engine(x[:2]))
