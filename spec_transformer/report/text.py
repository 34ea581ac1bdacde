"""Keep a user's text from acting on whatever displays it."""


def visible(text: object, lines: bool = False) -> str:
    """Spell out control and other unprintable characters, as in `\\x1b`. Line breaks survive only with `lines`."""
    pieces = str(text).split("\n") if lines else [str(text)]
    return "\n".join(piece if piece.isprintable() else "".join(map(_spelt_out, piece)) for piece in pieces)


def _spelt_out(character: str) -> str:
    return character if character.isprintable() else character.encode("unicode_escape").decode()
