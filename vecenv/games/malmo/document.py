"""Reads XML as people save it, safely, and remembers each element's line."""

from __future__ import annotations

import json
import re
from typing import Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder
from xml.parsers import expat

from defusedxml.ElementTree import DefusedXMLParser

from vecenv.errors import ConfigError

NAMESPACE = "http://ProjectMalmo.microsoft.com"
MAX_BYTES = 8 * 2**20
_MAX_DEPTH = 64
_MAX_ELEMENTS = 200_000
_DECLARED = re.compile(rb"""<\?xml\s[^>]{0,200}?encoding\s*=\s*["']([\w.-]+)["']""")
_DECLARATION = re.compile(r"<\?xml\s[^>]{0,200}\?>")
_NEWLINE = re.compile(r"\r\n?|\n")


class Document:
    """A parsed file. Tags in Malmo's namespace, or in none, are bare names."""

    def __init__(self, data: bytes, source: str) -> None:
        self.source = source
        if len(data) > MAX_BYTES:
            raise ConfigError(
                f"{source} is over {MAX_BYTES >> 20} MB, which no mission should be; "
                "check the path, or load a large world with FileWorldGenerator"
            )
        self._lines: dict[Element, int] = {}
        self._builder = TreeBuilder()
        text = self._decode(data)
        # The declaration has done its job. Expat would refuse it after a blank line or a comment,
        # and editors leave it as it was when they save in another encoding.
        text = _DECLARATION.sub(lambda found: re.sub(r"[^\r\n]", " ", found[0]), text, count=1)
        self.root = self._parse(text.lstrip("\ufeff").rstrip("\x1a"))

    def error(self, where: Element | int, cause: str) -> ConfigError:
        line = where if isinstance(where, int) else self._lines[where]
        return ConfigError(f"{self.source}, line {line}: {cause}")

    def _decode(self, data: bytes) -> str:
        # JSON's detector goes by the byte order mark or the first zero bytes, so it suits XML too.
        encodings: list[str] = [json.detect_encoding(data)]
        if encodings == ["utf-8"]:
            declared = _DECLARED.search(data[:4096])
            name = declared[1].decode().lower() if declared else "utf-8"
            # Text in an older encoding is almost never valid UTF-8 by accident.
            encodings = ["utf-8"] if name.startswith(("utf", "unicode")) else ["utf-8", name]
        for encoding in encodings:
            try:
                return data.decode(encoding)
            except UnicodeDecodeError as error:
                before = error.object[: error.start].decode(encoding, "replace")
                line = len(_NEWLINE.findall(before)) + 1
                cause = f"byte {error.object[error.start]:#04x} is not {encoding} text"
            except (LookupError, UnicodeError):
                line, cause = 1, f"the encoding {encoding!r} is unknown"
        raise self.error(line, f"{cause}; save the file as UTF-8")

    def _parse(self, text: str) -> Element:
        if not text.strip():
            raise self.error(1, "the file is empty; a mission begins with <Mission>")
        parser = DefusedXMLParser(target=_Target(self._start, self._end, self._builder))
        self._expat = parser.parser
        self._expat.StartDoctypeDeclHandler = self._doctype
        self._open: list[Element] = []
        try:
            parser.feed(text)
            root: Element = parser.close()
        except ParseError as error:
            line, column = error.position
            cause = f"{expat.ErrorString(error.code)} at column {column + 1}"
            if self._open:
                inner = self._open[-1]
                cause += f", inside the <{inner.tag}> that opens on line {self._lines[inner]}"
            raise self.error(line, f"{cause}; correct the XML") from None
        return root

    def _doctype(self, name: str, system_id: str, public_id: str, has_declarations: bool) -> None:
        if has_declarations:  # default attributes multiply a file's size just as entities do
            raise self.error(
                self._expat.CurrentLineNumber,
                "a DOCTYPE that declares entities or defaults is refused, since they can expand "
                "without limit; write the values out",
            )

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        line = self._expat.CurrentLineNumber
        if len(self._open) >= _MAX_DEPTH or len(self._lines) >= _MAX_ELEMENTS:
            raise self.error(
                line,
                f"a mission may have {_MAX_ELEMENTS} elements, nested {_MAX_DEPTH} deep, and this "
                "one has more; simplify it",
            )
        element = self._builder.start(tag.removeprefix(f"{{{NAMESPACE}}}"), attributes)
        self._lines[element] = line
        self._open.append(element)

    def _end(self, tag: str) -> None:
        self._builder.end(self._open.pop().tag)


class _Target:
    def __init__(self, start: Any, end: Any, builder: TreeBuilder) -> None:
        self.start, self.end, self.data, self.close = start, end, builder.data, builder.close
