"""Stands in for a serving engine: its arguments' JSON must parse, and name an adapter's class."""

import json
import re
import sys
from pathlib import Path


def adapters(value):
    if isinstance(value, dict) and "module_path" in value:
        yield value["module_path"], value.get("class_name", value.get("type"))
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from adapters(part)


settings = [json.loads(word) for word in sys.argv[1:] if word.startswith("{")]
assert settings
for module, name in adapters(settings):
    source = Path(__file__).parents[2] / "python" / f"{module.replace('.', '/')}.py"
    assert re.search(rf"^class {name}\b", source.read_text(), re.MULTILINE), name
