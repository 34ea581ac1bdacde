"""Small tools for composing messages."""


def capitalised(text: str) -> str:
    """With its first letter in upper case. Unlike `str.capitalize`, this leaves the rest alone."""
    return text[:1].upper() + text[1:]


def described(error: BaseException) -> str:
    """Its type, and the first line of its message if it has one."""
    message = first_line(error, 300)
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def first_line(error: BaseException, limit: int = 200) -> str:
    return str(error).strip().partition("\n")[0][:limit]
