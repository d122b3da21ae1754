"""The encoding between a program and its tests, on generated values and on generated forgeries."""

import json
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from hintrl_services.reward.code.inside.references import ReferenceTable
from hintrl_services.reward.code.inside.values import PLAIN_TYPES, Decoder, Encoder

HASHABLE = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary() | st.fractions(),
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner, max_size=3),
    max_leaves=4,
)
VALUES = st.recursive(
    HASHABLE | st.sets(HASHABLE, max_size=3) | st.datetimes() | st.timedeltas(),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner) | st.dictionaries(HASHABLE, inner, max_size=3),
    max_leaves=8,
)
WORDS = st.sampled_from([*PLAIN_TYPES, "again", "namedtuple", "builtin", "type", "yours", "eval", "exit", "builtins"])
PARTS = st.lists(WORDS | st.integers(-1, 2) | st.none(), max_size=3)
FORGERIES = st.recursive(
    st.tuples(st.just("reference"), PARTS) | st.tuples(WORDS, PARTS),
    lambda inner: st.tuples(WORDS, st.lists(inner, max_size=2)) | st.tuples(WORDS, PARTS, st.lists(inner, max_size=2)),
    max_leaves=4,
)


def decode(encoded):
    return Decoder(ReferenceTable(None, trusts_peer=False).resolve).decode(json.loads(json.dumps(encoded)))


@settings(derandomize=True, deadline=None)
@given(VALUES)
def test_a_value_survives_its_encoding(value):
    decoded = decode(Encoder(ReferenceTable(None, trusts_peer=True)).encode(value))
    assert (decoded, type(decoded)) == (value, type(value))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(FORGERIES)
def test_a_forgery_is_refused_or_plain(forgery):
    decoded = None
    with suppress(Exception):
        decoded = decode(forgery)
    assert type(decoded) in PLAIN_TYPES.values() or decoded in PLAIN_TYPES.values()
