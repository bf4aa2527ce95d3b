"""The label and colour of what is drawn."""

import weakref
from typing import Any, NamedTuple

#: The estimates that are drawn and have no band yet.
UNBANDED: "weakref.WeakSet[Any]" = weakref.WeakSet()


class Look(NamedTuple):
    """A user's choices, either of which may be None."""

    label: str | None = None
    color: Any = None

    def name(self, usual: str) -> str:
        """The label of the estimate itself."""
        return usual if self.label is None else self.label

    def part(self, usual: str) -> str:
        """The label of something that goes with the estimate. An empty one hides them all."""
        return usual if self.label is None else self.label and f"{self.label}: {usual}"

    def draw(self, ax: Any, x: Any, y: Any, usual: str) -> Any:
        """Draw the estimate, and give the colour for its parts, or None to leave that open."""
        (line,) = ax.plot(x, y, linewidth=2, zorder=3, label=self.name(usual), color=self.color)
        UNBANDED.add(line)
        return None if self.label is None and self.color is None else line.get_color()


def literal(label: Any) -> str:
    """Text that matplotlib neither takes for mathematics nor leaves out of a legend."""
    text = str(label).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" * text.startswith("_") + text


def or_next(color: Any, ax: Any) -> Any:
    """This colour, or the next of the axes' cycle."""
    if color is not None:
        return color
    (line,) = ax.plot([], [])
    line.remove()
    return line.get_color()
