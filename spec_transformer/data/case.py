"""A case: the sizes, choices and seed from which one check's tensors are drawn."""

from dataclasses import asdict, dataclass, fields

from .errors import NoVerdict, unknown

LARGEST = {"batch": 64, "length": 16384, "memory": 16384, "heads": 128, "width": 1024}


@dataclass(frozen=True)
class Case:
    batch: int = 1
    length: int = 1
    memory: int = 0  # the length of a second sequence; 0 asks for none where the target can do without
    split: int = 1  # a position of interest: where the future, the padding or the next step starts
    heads: int = 1  # heads and their width matter only where the caller chooses them
    width: int = 8
    option: int = 0  # picks one of the ways to call the target, in turn
    seed: int = 0

    def __str__(self) -> str:
        shown = {key: value for key, value in asdict(self).items() if key in ("batch", "length")}
        shown |= {field.name: value for field in fields(self) if (value := getattr(self, field.name)) != field.default}
        return ",".join(f"{key}={value}" for key, value in shown.items())

    @classmethod
    def parse(cls, text: str) -> "Case":
        """The case that `str` wrote."""
        least = {field.name: min(1, field.default) for field in fields(cls) if isinstance(field.default, int)}
        values = {}
        for item in text.split(","):
            key, _, value = (word.strip() for word in item.partition("="))
            if key not in least:
                raise unknown("case field", key, least)
            most = LARGEST.get(key, 2**31)
            if not (value.isdecimal() and least[key] <= int(value) <= most):
                raise NoVerdict(f"the case's {key} must be a whole number from {least[key]} to {most}, not {value!r}.")
            values[key] = int(value)
        return cls(**values)
