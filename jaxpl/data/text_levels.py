"""The levels of a text column, and the order of the two states of a binary one."""

import re
from collections.abc import Sequence

import numpy as np

from jaxpl.io.conventions import normalise_label

UPPER_WORDS = ("yes", "true", "present", "positive", "+", "+ve", "high", "cases", "mutant", "mutated", "mutation")
LOWER_WORDS = (
    "no",
    "false",
    "absent",
    "negative",
    "-",
    "-ve",
    "low",
    "controls",
    "ctrl",
    "wildtype",
    "wt",
    "unmutated",
)
UNABBREVIATED_LOWER_WORDS = ("none", "never", "wrong", "nein", "nee", "nei", "nej")
SHORT_WORDS = ("hi", "lo", *UPPER_WORDS, *LOWER_WORDS)  # the only two-letter labels that count as words
NEGATIONS = frozenset({"no", "not", "non", "never", "without", "free"})
NEGATING_PREFIXES = ("un", "in", "im", "il", "ir", "dis", "mis", "non", "not", "no", "a")


def encode_text_labels(labels: list[str]) -> tuple[np.ndarray, list[str]]:
    """Return a code for each of the distinct `labels` (NaN for a blank), and the name of each level.

    Two states may be abbreviated, and the upper one gets the code 1. More levels are identified by their spelling.
    """
    keys = {label: _compute_state_key(label) for label in labels if label}
    if len(set(keys.values())) > 2:
        keys = {label: (0, normalise_label(label)) for label in keys}
    label_by_key = {key: label for label, key in sorted(keys.items(), reverse=True)}
    states = sorted(label_by_key)
    is_unordered_pair = len(states) == 2 and states[0][0] == states[1][0]
    if is_unordered_pair and _is_negation(label_by_key[states[1]], label_by_key[states[0]]):
        states.reverse()
    code_by_key = {key: code for code, key in enumerate(states)}
    codes = np.array([code_by_key[keys[label]] if label else np.nan for label in labels], dtype=float)
    return codes, [label_by_key[key] for key in states]


def find_labels_beside_binary_pair(labels: list[str]) -> list[str]:
    """Return the other `labels` of a column that has a pair such as yes and no, or present and absent."""
    signs = [_compute_state_key(label)[0] if len(label) > 1 or label in "YyNn" else 0 for label in labels]
    words = {_compute_state_key(label)[1] for label, sign in zip(labels, signs, strict=True) if sign}
    is_pair = len(words) == 2 and {-1, 1} <= set(signs) and words != {"low", "high"}  # those are the ends of a scale
    return sorted(label for label, sign in zip(labels, signs, strict=True) if not sign) if is_pair else []


def find_level(label: str, levels: Sequence[str]) -> int | None:
    """Return the index of the level that equals `label` as text, or else of the only one that does as a number."""
    if label in levels:
        return levels.index(label)
    matches = [index for index, level in enumerate(levels) if _parse_number(level) == _parse_number(label)]
    return matches[0] if len(matches) == 1 else None


def find_equivalent_level(label: str, levels: Sequence[str]) -> int | None:
    """Return `find_level(label, levels)`, or else the only level that `encode_text_labels` would merge with `label`."""
    if (index := find_level(label, levels)) is not None or not label:
        return index
    compute_key = _compute_state_key if len(levels) <= 2 else normalise_label
    matches = [index for index, level in enumerate(levels) if compute_key(level) == compute_key(label)]
    return matches[0] if len(matches) == 1 else None


def _compute_state_key(label: str) -> tuple[int, str]:
    """Return a sort key that is equal for abbreviations of one word: (-1 if lower, 1 if upper, else 0; the word)."""
    text = normalise_label(label)
    if text in UNABBREVIATED_LOWER_WORDS:
        return -1, text
    if len(text) == 2 and text not in SHORT_WORDS:  # a code such as AB is no abbreviation
        return 0, text
    matches = [
        (sign, completions[0])
        for sign, words in ((1, UPPER_WORDS), (-1, LOWER_WORDS))
        if (completions := [word for word in words if word.startswith(text)])
    ]
    return matches[0] if len(matches) == 1 else (0, text)


def _parse_number(label: str) -> float:
    try:
        return float(label)
    except ValueError:
        return np.nan


def _is_negation(label: str, other: str) -> bool:
    """Return whether `label` negates `other`, as do Unchecked, Strongly disagree, Does not apply and Painless."""
    words, other_words = (
        set(re.findall(r"[^\W_]+", re.sub("n['’]t", " not", text.casefold()))) for text in (label, other)
    )
    stems = [word for word in other_words - words if len(word) > 2]
    negated = {prefix + stem for prefix in NEGATING_PREFIXES for stem in stems} | {stem + "less" for stem in stems}
    return bool(words & (negated | NEGATIONS)) and not other_words & NEGATIONS
