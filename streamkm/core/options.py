"""Groups of options. A field is a keyword in Python and a flag of the same name."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

from streamkm.core.errors import StreamkmError
from streamkm.core.messages import OPTION_NAMES


def option(default: Any, text: str, kind: type | tuple[str, ...] = str, **extra: Any) -> Any:
    """With its help, and its type or choices; perhaps `least`, `most`, `metavar`, `common`."""
    return field(default=default, metadata={"help": text, "kind": kind, **extra})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class OptionGroup:
    """Checks each field against its choices, type and limits."""

    heading: ClassVar[str]  # In --help.

    def __init_subclass__(cls) -> None:
        OPTION_NAMES.update(cls.__annotations__)

    def __post_init__(self) -> None:
        for spec in fields(self):
            value, kind = getattr(self, spec.name), spec.metadata["kind"]
            if value is None and spec.default is None:
                continue
            if isinstance(kind, tuple) and value not in kind:
                wanted = f"one of {', '.join(kind)}"
            elif kind is int and not hasattr(value, "__index__"):
                wanted = "a whole number"
            elif "least" in spec.metadata and not value >= spec.metadata["least"]:
                wanted = f"at least {spec.metadata['least']}"
            elif "most" in spec.metadata and not value <= spec.metadata["most"]:
                wanted = f"at most {spec.metadata['most']}"
            else:
                if kind in (int, float, bool):  # NumPy's scalars would not go into JSON.
                    object.__setattr__(self, spec.name, kind(value))
                continue
            raise StreamkmError(f"{flag(spec.name)} must be {wanted}, not {value!r}.")


def sort_options(keywords: Mapping[str, Any], *groups: type[OptionGroup]) -> list[Any]:
    """One instance of each group, from the keywords that belong to it."""
    names = [{spec.name for spec in fields(group)} for group in groups]
    known = set().union(*names)
    if unknown := sorted(keywords.keys() - known):
        hint = " The seed is `seed`." * (unknown[0] == "random_state")
        listed = ", ".join(sorted(known))
        raise TypeError(f"Unknown option {unknown[0]!r}.{hint} There are: {listed}.")
    return [
        group(**{name: keywords[name] for name in own & keywords.keys()})
        for group, own in zip(groups, names, strict=True)
    ]
