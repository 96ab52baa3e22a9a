"""ONNX's node tests. The emulator takes a seeded share, unless TENSORWELD_TEST_ALL is set."""

import os
import random

import pytest
import torch

import onnx_node_cases as suite
from onnx_checking import check, onnx_runtime
from tensorweld import Error

SHARDS = 36


@pytest.mark.parametrize("shard", range(SHARDS))
def test_node_cases(shard, backend):
    names = [name for name in suite.cases() if name != suite.DISPUTED][shard::SHARDS]
    if backend == "cuda" and not torch.cuda.is_available() and not os.environ.get("TENSORWELD_TEST_ALL"):
        names = random.Random(shard).sample(names, 1)
    assert names
    run, failures = suite.on_tensorweld(backend), []
    for name in names:
        try:
            if refusal := suite.listed(suite.REFUSED, name):
                with pytest.raises(Error, match=refusal):
                    suite.check(name, run)
            else:
                suite.check(name, run)
        except (AssertionError, Error) as error:
            failures.append(f"{name}: {' '.join(str(error).split())[:300]}")
    assert not failures, "\n".join(failures)


def test_the_disputed_case_follows_onnx_runtime(backend):
    case = suite.cases()[suite.DISPUTED]
    check(case.model, backend, case.data_sets[0][0], oracle=onnx_runtime)
