"""The name of a lot."""

from lastream.values.errors import InputError

MOST_LETTERS = 64


def lot_name(given: str) -> str:
    """Return the name as it will be recorded, without the line break that a barcode reader may add.

    Raises InputError if it cannot be used.
    """
    if not isinstance(given, str):
        raise InputError(f"A lot's name is text, not {given!r}.")
    name = " ".join(given.split())
    if len(name) > MOST_LETTERS or not name.isprintable():
        raise InputError(f"A lot's name has up to {MOST_LETTERS} characters, and no control characters.")
    return name
