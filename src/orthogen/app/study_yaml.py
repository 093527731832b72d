"""Reads a study file's YAML as plain text, lists and mappings, under limits on its size."""

import re
from pathlib import Path
from typing import Any

import yaml

from orthogen.errors import InputError
from orthogen.readers.text import encoding_of

MAX_BYTES = 256 * 2**10
MAX_DEPTH = 10
MAX_NODES = 100_000  # with each alias counted in full
LAYOUT_SPACES = re.compile("(?m)(^|:)[ \N{NO-BREAK SPACE}]+")


class StudyLoader(yaml.BaseLoader):
    """Keeps every value as text, since YAML would turn plans named on and off into booleans."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.depth = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise too_deep(self.peek_event().start_mark)
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_document(self, node: yaml.Node) -> Any:
        level = [node]
        nodes = 0
        for _ in range(MAX_DEPTH):
            nodes += sum(len(x.value) for x in level if isinstance(x, yaml.CollectionNode))
            if nodes > MAX_NODES:
                raise yaml.YAMLError(f"with its aliases written out, it has over {MAX_NODES:,} values")
            level = [child for x in level for child in children(x)]
        if level:
            raise too_deep(level[0].start_mark)
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"'{key.value}' is given twice", problem_mark=key.start_mark
                )
            seen.add(key.value if isinstance(key, yaml.ScalarNode) else None)
        return super().construct_mapping(node, deep)


def children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [part for pair in node.value for part in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def too_deep(mark: Any) -> yaml.YAMLError:
    return yaml.YAMLError(f"its lists are nested over {MAX_DEPTH} deep in line {mark.line + 1}")


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(f"a study file may have {MAX_BYTES >> 10} KiB. Is this the table?")
        text = content.decode(encoding_of(content))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    try:
        # Text pasted from a page indents with no-break spaces, which YAML takes for letters.
        text = LAYOUT_SPACES.sub(lambda spaces: spaces[0].replace("\N{NO-BREAK SPACE}", " "), text)
        return yaml.load(text, StudyLoader)
    except yaml.YAMLError as error:
        reason = " ".join(str(error).replace(' in "<unicode string>",', " in").split())
        raise InputError(f"{path} is not valid YAML: {reason}") from error
