import pytest

import tensorweld
from checking import check
from field_cases import CASES

DATA_DEPENDENT = "boolean_mask_select"


@pytest.mark.parametrize("name", [name for name in CASES if name != DATA_DEPENDENT])
def test_field_case(name, backend):
    case = CASES[name]()
    check(case.module, case.example, backend, others=case.others, dynamic_shapes=case.dynamic_shapes)


def test_a_size_that_depends_on_the_data_is_left_to_pytorch(backend):
    case = CASES[DATA_DEPENDENT]()
    check(case.module, case.example, backend, others=case.others, fallback_ops=["aten.index.Tensor"])
    with pytest.raises(tensorweld.Error, match=r"aten\.index\.Tensor .* depends on the data"):
        tensorweld.compile(case.module, case.example, backend=backend)
