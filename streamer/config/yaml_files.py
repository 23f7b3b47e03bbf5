"""Reads the small YAML files that users write."""

import re
from pathlib import Path
from typing import Any

import yaml

from streamer.errors import UserError

MAX_BYTES = 64 * 1024
MAX_DEPTH = 16


def read_yaml_mapping(path: Path) -> dict[str, Any]:
    """Return the file's top-level mapping. Scalars stay strings, since YAML would read 010 as 8 and 1:30 as 90."""
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check its name.") from error
    if len(content) > MAX_BYTES:
        raise UserError(f"{path} is over {MAX_BYTES // 1024} KB, the limit for a config file. Is it the right file?")
    try:
        values = yaml.load(content, _RestrictedLoader)
    except yaml.MarkedYAMLError as error:  # its message would quote the line, which may hold a password
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{path}, line {line}: {error.problem}. Write one `key: value` a line.") from None
    except yaml.YAMLError:
        raise UserError(f"{path} is not readable text. Save it as UTF-8.") from None
    if not isinstance(values, dict):
        raise UserError(f"{path} holds no settings. Write one `key: value` a line, with a space after the colon.")
    return values


class _RestrictedLoader(yaml.BaseLoader):
    """Rejects duplicate keys, and the aliases and deep nesting with which a small file can expand to a huge value."""

    depth = 0

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self.buffer = self.buffer.replace(":\N{NO-BREAK SPACE}", ": ")  # as pasted from a web page

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.AliasEvent) or self.depth > MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem="aliases and deep nesting are refused", problem_mark=event.start_mark)
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, _ in node.value:
            if normalize_key(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r:.40} is set twice", problem_mark=key.start_mark)
            seen.add(normalize_key(key.value))
        return mapping


def normalize_key(key: str) -> str:
    """Return the field name for an option or a config key: `--Max-Side` becomes `max_side`."""
    return re.sub(r"[-\s]", "_", key.strip().lstrip("-").lower())
