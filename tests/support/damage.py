"""A Hypothesis strategy for stored data that has been damaged in a place or two."""

import copy

from hypothesis import strategies as st

WORDS = ("add", "load", "cast", "const", "axis", "symbol", "select", "sum", "float32", "bool",
         "int8", "split", "fuse", "rfactor", "sample_tile", "name", "b", "l", "v", "")  # fmt: skip
ATOMS = (
    st.sampled_from([None, True, 0.5, float("nan"), 2**31, 2**40, 2**63, -(2**70), *WORDS])
    | st.integers(-3, 20)
    | st.text(max_size=4)
)
JSON = st.recursive(
    ATOMS,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=2)
    ),
    max_leaves=4,
)


def _places(data):
    if isinstance(data, list | dict):
        for key in range(len(data)) if isinstance(data, list) else data:
            yield data, key
            yield from _places(data[key])


@st.composite
def damaged(draw, original):
    data = copy.deepcopy(original)
    rng = draw(st.randoms(use_true_random=True))  # Hypothesis would favour the first places
    for _ in range(draw(st.integers(1, 2))):
        places = list(_places(data))
        (holder, key), (other, other_key) = rng.choice(places), rng.choice(places)
        way = rng.random()
        if way < 0.3 and type(holder[key]) is int:
            holder[key] += rng.choice((-2, -1, 1, 2))
        elif way < 0.45:
            del holder[key]
        elif way < 0.65:
            holder[key] = copy.deepcopy(other[other_key])
        else:
            holder[key] = draw(JSON)
    return data
