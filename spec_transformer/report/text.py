"""Keep a user's text from acting on whatever displays it."""


def visible(text: object, lines: bool = False) -> str:
    """Spell out control and other unprintable characters, as in `\\x1b`. Line breaks survive only with `lines`."""
    return "".join(
        char if char.isprintable() or (lines and char == "\n") else char.encode("unicode_escape").decode()
        for char in str(text)
    )
