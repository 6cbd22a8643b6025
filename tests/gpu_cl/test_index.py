import itertools
import math

from hypothesis import given, settings
from hypothesis import strategies as st

from litemux_gpu_cl.compiler.index import flatten, outside_checks, unflatten, variable

SIZES = {"a": 5, "b": 7}
POINTS = [dict(zip(SIZES, values, strict=True)) for values in itertools.product(*map(range, SIZES.values()))]
steps = st.lists(st.tuples(st.sampled_from("+*/%ab"), st.integers(-12, 12).filter(bool)), max_size=7)


def evaluate(index, point):
    total = index.constant
    for atom, factor in index.terms:
        if division := atom.division:
            operand = evaluate(division.operand, point)
            assert operand >= 0, "kernels divide without sign"
            total += factor * divmod(operand, division.divisor)[division.operator == "%"]
        else:
            total += factor * point[atom.key]
    return total


def compute(program, names):
    value = names["a"]
    for step, n in program:
        if step in names:
            value = value + names[step] * n
        else:
            value = {"+": value + n, "*": value * n, "/": value // abs(n), "%": value % abs(n)}[step]
    return value


@settings(derandomize=True, max_examples=300, deadline=None)
@given(steps, st.integers(1, 30))
def test_simplified_indices_keep_their_value_range_and_checks(program, size):
    index = compute(program, {name: variable(name, size) for name, size in SIZES.items()})
    for point in POINTS:
        value = compute(program, point)
        assert evaluate(index, point) == value
        assert index.low <= value <= index.high
        checks = outside_checks([index], (size,))
        assert all(c.start <= evaluate(c.value, point) < c.stop for c in checks) == (0 <= value < size)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 12), min_size=1, max_size=5).map(tuple))
def test_a_reshape_costs_no_arithmetic(shape):
    flat = variable("i", math.prod(shape))
    assert flatten(unflatten(flat, shape), shape) == flat
