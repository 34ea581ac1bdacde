"""Small tools for composing messages."""


def capitalised(text: str) -> str:
    """With its first letter in upper case. Unlike `str.capitalize`, this leaves the rest alone."""
    return text[:1].upper() + text[1:]


def first_line(error: BaseException, limit: int = 200) -> str:
    return str(error).strip().partition("\n")[0][:limit]
