"""The rows of a JSON Lines, CSV or Parquet file, told apart by content."""

import csv
import gzip
import io
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec

from denband import limits
from denband.errors import InvalidInputError
from denband.extras import require_extra

_DELIMITERS = ",;\t|"
# Spreadsheets put titles and notes above the header.
_HEADER_WITHIN = 30
_split_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_json = msgspec.json.Decoder().decode


class BadFileError(InvalidInputError):
    """No more of the file can be read."""


class BadRowError(InvalidInputError):
    """One row cannot be used."""


Record = dict[str, Any]
# A row that cannot be split into columns comes as its error, so that the reader can go on to the next.
Rows = Iterator[tuple[int, Record | BadRowError]]


class Source:
    """`lacking(names)` says which needed columns a row of names is without; the header lacks none."""

    def __init__(self, path: Path, lacking: Callable[[list[str]], list[str]]) -> None:
        self.path = path
        self.share_read = 0.0
        self._lacking = lacking
        self._unit = "line"

    def __iter__(self) -> Rows:
        try:
            with self.path.open("rb") as file:
                if file.peek().startswith(b"PAR1"):
                    self._unit = "row"
                    yield from self._parquet(file)
                    return
                size = max(self.path.stat().st_size, 1)
                data = gzip.GzipFile(fileobj=file) if file.peek().startswith(b"\x1f\x8b") else file
                with io.TextIOWrapper(data, "utf-8-sig", newline="") as text:
                    for line, record in self._text(text):
                        if not line % 256:
                            self.share_read = file.tell() / size
                        yield line, record
        except UnicodeDecodeError:
            cause = "is not UTF-8 text or Parquet. From a spreadsheet, save it as “CSV UTF-8”"
            raise BadFileError(str(self.path), cause) from None
        except (OSError, EOFError, zlib.error) as error:
            raise BadFileError(str(self.path), f"cannot be read: {error}") from None

    def error(self, line: int, column: str, cause: str) -> BadRowError:
        place = f"{self.path}, {self._unit} {line}"
        return BadRowError(f"{place}, column {column}" if column else place, cause)

    def _text(self, text: Iterator[str]) -> Rows:
        head = list(islice(text, _HEADER_WITHIN))
        starts = [line.lstrip()[0] for line in head if line.strip()][:2]
        if starts[:1] == ["["]:
            raise BadFileError(str(self.path), "is one JSON array; write one object a line, as `jq -c '.[]'` does")
        if "{" in starts:
            yield from self._json_lines(chain(head, text))
        elif starts:
            yield from self._csv(head, text)

    def _json_lines(self, lines: Iterator[str]) -> Rows:
        for number, line in enumerate(lines, 1):
            if line.isspace():
                continue
            try:
                # The candidates are most of a line, and the service's own decoder reads them fastest.
                cells = _split_object(line).items()
                yield number, {name: cell if name == "candidates" else _decode_json(cell) for name, cell in cells}
            except (msgspec.DecodeError, RecursionError) as error:
                yield number, self.error(number, "", f"must be one whole JSON object: {error}")

    def _csv(self, head: list[str], rest: Iterator[str]) -> Rows:
        csv.field_size_limit(limits.BODY_BYTES)
        above, delimiter, names = self._header(head)
        if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
            raise self.error(above, repeated[0], "is in the header twice")
        reader = csv.reader(chain(head[above:], rest), delimiter=delimiter, skipinitialspace=True)
        line = above + 1
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                # Files that were joined end to end repeat their header.
                if any(cells) and cells != names:
                    if any(cells[len(names) :]) or any(names[len(cells) :]):
                        yield line, self.error(line, "", f"has {len(cells)} cells, but the header has {len(names)}")
                    else:
                        yield line, dict(zip(names, cells, strict=False))
                line = above + reader.line_num + 1
        except csv.Error as error:
            raise self.error(line, "", str(error)) from None

    def _header(self, head: list[str]) -> tuple[int, str, list[str]]:
        readings = [
            (number, delimiter, [name.strip() for name in names])
            for number, line in enumerate(head, 1)
            for delimiter in _DELIMITERS
            for names in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        ]
        number, delimiter, names = min(readings, key=lambda reading: (len(self._lacking(reading[2])), -len(reading[2])))
        if lacking := self._lacking(names):
            raise self.error(number, "", no_column(lacking[0], names))
        return number, delimiter, names

    def _parquet(self, file: io.BufferedReader) -> Rows:
        require_extra("parquet", "reading Parquet")
        from denband.logs.parquet import ArrowException, read_parquet

        try:
            total, records = read_parquet(file)
            for number, record in enumerate(records, 1):
                self.share_read = number / total
                yield number, record
        except ArrowException as error:
            raise BadFileError(str(self.path), f"cannot be read as Parquet: {error}") from None


def no_column(role: str, names: list[str]) -> str:
    return f"no column holds the {role}; choose one with --column {role}=NAME from: {', '.join(names)[:300]}"
