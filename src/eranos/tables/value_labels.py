"""Read a column of Stata, SPSS or SAS by its codes or its value labels, as the study has it.

Which of the two is settled by the file's list of labels, and never by its rows.
"""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from eranos.errors import InputError
from eranos.tables.cells import ABSENT, Scalar, distinct, loose, number, read_levels


def by_label(
    column: str, labels: Mapping[str, str], levels: Sequence[Scalar], missing: Sequence[Scalar]
) -> dict[str, str]:
    """The codes of a category that are read as their labels."""
    of_codes, of_labels = (
        read_levels(pa.array(list(texts), pa.string()), levels)[0]
        for texts in (labels, labels.values())
    )
    named = {code: labels[code] for code, at in zip(labels, of_labels, strict=True) if at != ABSENT}
    clashes = (of_codes != of_labels) & (of_codes != ABSENT) & (of_labels != ABSENT)
    if not clashes.any():
        # A label that the study does not list is what a warning should show, and not its code.
        unknown = (code for code, at in zip(labels, of_codes, strict=True) if at == ABSENT)
        blanks = set(map(loose, missing))
        return {code: labels[code] for code in unknown if loose(code) not in blanks} | named
    # R saves a factor of 0 and 1 with the codes 1 and 2, of which only the labels all fit.
    if (of_labels != ABSENT).all() and (of_codes == ABSENT).any():
        return named
    code = list(labels)[clashes.argmax()]
    raise InputError(
        f"In column {column!r}, the code {code} has the label {labels[code]!r}, and the study has "
        "each as a level. Say what the codes mean, with codes in a --mapping."
    )


def missing_by_label(
    column: str, labels: Mapping[str, str], missing: Sequence[Scalar]
) -> tuple[Scalar, ...]:
    """The study's missing spellings for a number, with the codes whose labels are among them."""
    for code, text in labels.items():
        if number(text, ".") not in (None, number(code, ".")):
            raise InputError(
                f"In column {column!r}, the code {code} has the label {text!r}, and either could "
                "be the number. Say what the codes mean, with codes in a --mapping."
            )
    blanks = set(map(loose, missing))
    return (*missing, *(code for code, text in labels.items() if loose(text) in blanks))


def relabeled(cells: pa.Array, labels: Mapping[str, str]) -> pa.Array:
    texts, indices = distinct(cells)
    return pa.array([labels.get(text, text) for text in texts], pa.string()).take(indices)
