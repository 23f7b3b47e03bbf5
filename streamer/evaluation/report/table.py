"""A titled table of formatted cells, and its text formats. User-supplied names are escaped in each."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import Template
from typing import TYPE_CHECKING

from streamer.evaluation.text import sanitize_text

if TYPE_CHECKING:
    import pandas as pd

KEY_HEADERS = ("Estimator", "Attack", "Access")  # the first columns of every table
MISSING = "-"
LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
        **{"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$"},
        **{character: f"{{{character}}}" for character in "[]*"},  # otherwise arguments of a preceding line break
    }
)
LATEX_FLOAT = Template(r"""\begin{table}
\centering
\caption{$caption}$label
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%
$tabular}
\end{table}""")
LATEX_ROWS_PER_PAGE = 36


@dataclass(eq=False)
class Table:
    """`cells` holds strings. Its headers may repeat, since clip names are among them."""

    title: str
    cells: pd.DataFrame

    @classmethod
    def from_rows(cls, title: str, headers: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
        """Return a table whose columns are `KEY_HEADERS` and then `headers`, without control characters or secrets."""
        import pandas as pd

        cells = [list(map(sanitize_text, row)) for row in rows]
        return cls(title, pd.DataFrame(cells, columns=[*KEY_HEADERS, *map(sanitize_text, headers)], dtype=object))

    @property
    def name(self) -> str:
        """The title as an identifier, without the paper's table numbers, such as "body-drift-by-clip-mm"."""
        return "-".join(re.findall(r"[a-z0-9]+", re.sub(r"\(Table.*", "", self.title).lower()))

    def matches(self, query: str | int) -> bool:
        """Return whether `query` is the number of the paper's table, or the start of the title or of `name`."""
        text = str(query).strip().lower()
        if text.isdigit():
            return text in re.findall(r"\d+", self.title)
        return self.title.lower().startswith(text) or self.name.startswith(text)

    def drop_empty_columns(self) -> Table:
        """Return the table without the columns in which every cell is `MISSING`."""
        return Table(self.title, self.cells.loc[:, (self.cells != MISSING).any().to_numpy()])

    def split_constant_keys(self) -> tuple[Table, dict[str, str]]:
        """Return the table without the Estimator and Access columns that hold one value, and those values by header."""
        columns = [index for index in (0, 2) if self.cells.iloc[:, index].nunique() == 1]
        constants = {KEY_HEADERS[index]: str(self.cells.iloc[0, index]) for index in columns}
        kept = [index for index in range(self.cells.shape[1]) if index not in columns]
        return Table(self.title, self.cells.iloc[:, kept]), constants

    def to_text(self) -> str:
        """Return the table as aligned plain text, without its title."""
        return self.cells.to_string(index=False)

    def to_markdown(self) -> str:
        """Return the table as Markdown, without its title."""
        headers = [escape_markdown(header) for header in self.cells.columns]
        rows = self.cells.map(escape_markdown).itertuples(index=False, name=None)
        return "\n".join(f"| {' | '.join(row)} |" for row in (headers, ["---"] * len(headers), *rows))

    def to_latex(self, caption: str, label: str = "") -> str:
        """Return one `table` float per page, the first with `label`. They need the packages booktabs and graphicx."""
        alignment = "".join("l" if header in KEY_HEADERS else "r" for header in self.cells.columns)
        escaped = self.cells.map(_escape_latex).rename(columns=_escape_latex)
        floats = []
        for start in range(0, len(escaped), LATEX_ROWS_PER_PAGE):
            page = escaped.iloc[start : start + LATEX_ROWS_PER_PAGE]
            tabular = page.to_latex(index=False, escape=False, column_format=alignment).rstrip()
            page_caption = f"{caption} Continued." if start else caption
            label_line = f"\n\\label{{{label}}}" if label and not start else ""
            floats.append(
                LATEX_FLOAT.substitute(caption=_escape_latex(page_caption), label=label_line, tabular=tabular)
            )
        return "\n\n".join(floats)

    def to_html(self) -> str:
        """Return a `<table>` element, with the title as its caption."""
        markup = self.cells.to_html(index=False, border=0, escape=True)
        return markup.replace("<thead>", f"<caption>{html.escape(self.title)}</caption><thead>", 1)


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with the characters that Markdown interprets escaped."""
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(text.split()))


def _escape_latex(text: str) -> str:
    return " ".join(text.split()).translate(LATEX_ESCAPES)
