"""Mistakes in text, raised by code that sees a segment but not the file it came from."""


class ParseError(Exception):
    """A cause and its remedy. `line` counts from the segment's start; both places count from 0."""

    def __init__(self, problem: str, line: int | None = None, column: int | None = None) -> None:
        super().__init__(problem)
        self.line, self.column = line, column

    def message(self, name: str, lines_above: int) -> str:
        place = [name]
        if self.line is not None:
            place.append(f"line {lines_above + self.line + 1}")
        if self.column is not None:
            place.append(f"column {self.column + 1}")
        return f"{', '.join(place)}: {self}"


class NoRows(ParseError):
    """The head has no rows, which is no error if it is all of a shard."""


def quote(text: str, most: int = 40) -> str:
    """Text from a file, fit for one line of a message."""
    return repr(text if len(text) <= most else text[:most] + "...")
