import pytest

from checking import check
from field_cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_field_case(name, backend):
    case = CASES[name]()
    check(case.module, case.example, backend, others=case.others, dynamic_shapes=case.dynamic_shapes)
