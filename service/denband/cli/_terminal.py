"""Tables and progress bars. This is slow to import, so commands import it when they run."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table as RichTable
from rich.text import Text

from denband.printing import printable

if TYPE_CHECKING:
    from denband.evaluation.tables import Table


def print_report(lines: Iterable[str] = (), tables: Iterable["Table"] = ()) -> None:
    console = Console(highlight=False)

    def literal(text: str) -> Text:
        """Neither markup nor control codes act in it."""
        return Text(printable(text).encode(console.encoding, "backslashreplace").decode(console.encoding))

    for line in lines:
        console.print(literal(line), soft_wrap=True)
    for table in tables:
        console.print(Text("\n") + literal(table.title), style="bold")
        if table.rows:
            grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False)
            for name in table.header:
                grid.add_column(literal(name), overflow="fold")
            for row in table.rows:
                grid.add_row(*map(literal, row))
            console.print(grid)


def print_markdown(tables: Iterable[RichTable]) -> None:
    # Piped tables are not folded, so that they can be pasted.
    Console(width=None if Console().is_terminal else 200).print(*tables)


def progress() -> Progress:
    """Bars on standard error, drawn only for a terminal and erased at the end."""
    console = Console(stderr=True)
    return Progress(console=console, transient=True, disable=not console.is_terminal)
