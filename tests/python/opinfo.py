"""Holds the CPU back end to eager PyTorch on PyTorch's own OpInfo samples.

    PYTHONPATH=python python tests/python/opinfo.py [--samples N] [--share FRACTION] [--seed N] [operator ...]

Importing PyTorch's test suite changes its global state, so this runs in a process of its own. It lists what fell back
and what was wrong, and fails if anything was wrong.
"""

import argparse
import contextlib
import io
import logging
import os
import random
import sys
import warnings
from collections import Counter, defaultdict

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import tensorweld
from checking import Function, assert_all_close, copies, relative_error
from tensorweld import _core
from tensorweld._pytorch.refusals import is_check, operator_name

DTYPES = [
    torch.double,
    torch.half,
    torch.bfloat16,
    torch.long,
    torch.int,
    torch.short,
    torch.int8,
    torch.uint8,
    torch.bool,
]
NARROW = (torch.float16, torch.bfloat16)
# What Torch-TensorRT converts, beyond Core ATen and the operators that have a translation.
ALSO_COVERED = {"grid_sampler", "linalg_cross", "getitem"}
# Their values are unspecified, so only types are compared.
UNSPECIFIED = ("empty", "resize_")
# OpInfo seeds random operators with this.
SEED = 42


def is_covered(node):
    if isinstance(node.meta.get("val"), torch.SymInt | torch.SymBool):  # Arithmetic on sizes.
        return True
    name = operator_name(node.target)
    return _core.is_supported(name) or name in ALSO_COVERED or torch.Tag.core in getattr(node.target, "tags", ())


def as_module(info, sample):
    """The sample as a module and its inputs. Every tensor is an input, so that nothing can be folded."""
    leaves, structure = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def function(*tensors):
        given = dict(zip(places, tensors, strict=True))
        first, args, kwargs = structure.unflatten([given.get(place, leaf) for place, leaf in enumerate(leaves)])
        if kwargs.get("dtype") in NARROW and getattr(first, "dtype", None) == torch.double != sample.input.dtype:
            kwargs["dtype"] = torch.double  # This call makes the exact reference.
        results = pytree.tree_leaves(info.op(first, *args, **kwargs))
        if info.name == "topk":  # PyTorch leaves open which of equal elements it picks.
            results[1] = first.gather(args[1] if len(args) > 1 else -1, results[1])
        return results

    return Function(function), tuple(leaves[place] for place in places)


def references(module, inputs, eager):
    """Eager PyTorch's result and the same in float64, where that is the same computation. Where the first is NaN and
    the second is not, as for a remainder by a tiny divisor, PyTorch is at fault and the second counts."""
    with contextlib.suppress(RuntimeError, TypeError, ValueError, AttributeError):
        exact = module(*(x.double() if x.is_floating_point() else x for x in copies(inputs, "cpu")))
        pairs = list(zip(eager, exact, strict=True))
        if all(a.shape == b.shape and (relative_error(a, b) < 0.5 or not b.any()) for a, b in pairs):
            return [torch.where(a.isnan() & b.isfinite(), b.to(a.dtype), a) for a, b in pairs], exact
    return eager, eager


def in_stable_order(info, sample):
    """PyTorch leaves the order of equal elements open, and tensorweld keeps it."""
    if info.name in ("sort", "argsort") and not sample.args:
        sample.kwargs["stable"] = True
    return sample


def judge(info, sample):
    """One of 'compiled', 'fallback', 'wrong', 'not covered' and 'not exported', with details."""
    module, inputs = as_module(info, in_stable_order(info, sample))
    try:
        torch.manual_seed(SEED)
        eager = module(*copies(inputs, "cpu"))
        with contextlib.redirect_stderr(io.StringIO()):
            program = torch.export.export(module, copies(inputs, "cpu"))
    except Exception:
        return "not exported", ""
    calls = [node for node in program.graph.nodes if node.op == "call_function" and not is_check(node)]
    if not all(map(is_covered, calls)):
        return "not covered", ""
    try:
        engine = tensorweld.compile(program, device="cpu")
        torch.manual_seed(SEED)
        actual = engine(*copies(inputs, "cpu"))
        if any(word in info.name for word in UNSPECIFIED):
            assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in eager]
        else:
            narrow = any(x.dtype in NARROW for x in inputs)
            assert_all_close(actual, *references(module, inputs, eager), narrow, "output")
    except Exception as error:
        shapes = ", ".join(f"{str(x.dtype)[6:]}{list(x.shape)}" for x in inputs)
        others = [x for x in sample.args if not isinstance(x, torch.Tensor)]
        return "wrong", f"{shapes} {others} {sample.kwargs!s:.150}: {error!s:.200}".replace("\n", " ")
    left = [step.detail for step in engine.report().steps if step.kernel == "pytorch"]
    return ("fallback", left[0]) if left else ("compiled", "")


def samples_of(info, count, chooser):
    """`count` samples in float32, and as many again shared among the operator's other dtypes."""
    supported = info.supported_dtypes("cpu")
    others = [dtype for dtype in DTYPES if dtype in supported]
    dtypes = [torch.float32] * count * (torch.float32 in supported)
    dtypes += chooser.choices(others, k=count) if others else []
    for dtype, wanted in Counter(dtypes).items():
        samples = list(info.sample_inputs("cpu", dtype))
        yield from chooser.sample(samples, min(wanted, len(samples)))


def main():
    os.environ.setdefault("TENSORWELD_BACKEND", "cpu")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", help="OpInfo names; by default all")
    parser.add_argument("--samples", type=int, default=8, help="for each operator in float32, and in other dtypes")
    parser.add_argument("--share", type=float, default=1, help="of the operators")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_grad_enabled(False)

    totals, fallbacks = Counter(), defaultdict(int)
    for info in op_db:
        chooser = random.Random(f"{options.seed} {info.full_name}")
        if chooser.random() >= options.share or (options.operators and info.name not in options.operators):
            continue
        for sample in samples_of(info, options.samples, chooser):
            verdict, detail = judge(info, sample)
            if verdict == "not covered":
                break
            totals[verdict] += 1
            if verdict == "wrong":
                print(f"wrong: {info.full_name}: {detail}", flush=True)
            if verdict == "fallback":
                fallbacks[detail] += 1
    for detail, count in sorted(fallbacks.items()):
        print(f"fallback, {count} times: {detail}")
    judged = totals["compiled"] + totals["fallback"] + totals["wrong"]
    print(f"{totals['compiled'] / judged:.1%} of {judged} samples compiled whole and right: {dict(totals)}")
    sys.exit(totals["wrong"] > 0)


if __name__ == "__main__":
    main()
