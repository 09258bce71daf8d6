"""Operators on strings."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Value
from lockstep.fuzzing.registry import recipe

_WORDS = ("a", "A", "cat", "Cat", "CAT", "the", "The", "dog", "x1", "", "two words", "é", "Élan", "дом", "Дом", "日本")
_PATTERN_PARTS = ("a", "b", "é", ".", "[ab]", "[^a]", r"\d", r"\w", r"\s", r"\pL", "(a|b1)", "(?i:A)", "[[:upper:]]")


def _texts(b: Builder, shape: Sequence[int], pieces: Sequence[str], least: int, most: int) -> Value:
    """Strings that each join from `least` to `most` of the pieces."""
    texts = ["".join(b.random.choices(pieces, k=b.integer(least, most))) for _ in range(math.prod(shape))]
    return b.given(elements.array(texts, elements.STRING).reshape(shape))


@recipe("StringConcat", weight=0.5)
def string_concat(b: Builder) -> None:
    b.node(*(_texts(b, shape, _WORDS, 0, 2) for shape in b.partners(2, b.shape(most=64))))


@recipe("StringSplit")
def string_split(b: Builder) -> None:
    delimiter = b.pick((None, "", " ", ",", "--", "é", "ab"))
    gaps = [delimiter] * 2 if delimiter else b.mostly([" ", " "], [" ", "\t", "\n"])
    x = _texts(b, b.shape((0, 3), most=16), ["a", "b", "-", "日本", *gaps], 1, 8)
    b.node(x, outputs=2, delimiter=delimiter, maxsplit=b.maybe(b.integer(0, 4), 0.4))


@recipe("StringNormalizer")
def string_normalizer(b: Builder) -> None:
    count = b.integer(1, 8)
    b.symbolic = False  # Shape inference must see the 1 of [1, C].
    b.node(
        _texts(b, b.pick(((count,), (1, count))), _WORDS, 1, 1),
        case_change_action=b.pick((None, "NONE", "LOWER", "UPPER")),
        is_case_sensitive=b.flag(),
        stopwords=b.maybe(b.sample(_WORDS, b.integer(1, 8)), 0.7),
        # The default, en_US, is not installed everywhere.
        locale=b.mostly("C.UTF-8", None),
    )


@recipe("RegexFullMatch", weight=0.5)
def regex_full_match(b: Builder) -> None:
    repeats = ("", "", "*", "+", "?", "{1,2}", "*?")
    pattern = "".join(b.pick(_PATTERN_PARTS) + b.pick(repeats) for _ in range(b.integer(1, 3)))
    b.node(_texts(b, b.shape(most=64), "aabA1é \n", 0, 3), pattern=pattern)


@recipe("TfIdfVectorizer")
def tf_idf(b: Builder) -> None:
    element = b.type("T")
    tokens = b.sample(_WORDS if element == elements.STRING else range(-3, 20), 4)
    longest = b.integer(1, 3)
    pool: list[object] = []
    starts, grams = [], 0
    for length in range(1, longest + 1):
        chosen = b.sample(itertools.product(tokens[:3], repeat=length), b.integer(length == longest, 3 * length))
        starts.append(len(pool))
        pool += itertools.chain(*chosen)
        grams += len(chosen)
    shortest, most = sorted(b.integers(2, 1, longest))
    shape = (*b.integers(b.integer(0, 1), 1, 3), b.size(1, 12, longest=65))
    b.node(
        b.given(elements.array(b.random.choices(tokens, k=math.prod(shape)), element).reshape(shape)),
        outputs=1,
        mode=b.pick(("TF", "IDF", "TFIDF")),
        min_gram_length=shortest,
        max_gram_length=most,
        max_skip_count=b.integer(0, 3),
        ngram_counts=starts,
        ngram_indexes=b.mostly(list(range(grams)), b.sample(range(grams + b.integer(0, 2)), grams), rate=0.5),
        weights=b.maybe([b.real(0.1, 3) for _ in range(grams)], 0.7),
        **{"pool_strings" if element == elements.STRING else "pool_int64s": pool},
    )
