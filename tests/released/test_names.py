#!/usr/bin/env python3
"""The public names are those in names.txt: C++, Python, flags and variables.

With --update it adds the new ones there. It never removes one, since programs rely on it.
"""

import ast
import collections
import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

LIST = Path(__file__).with_name("names.txt")
ROOT = LIST.resolve().parents[2]
MODULES = "doctor plan topology torch serving.lmcache serving.sglang serving.vllm"
# Other classes come from functions, so their constructors are private.
MADE_BY_USERS = {"AdamW", "ArrayDataset"}


def cpp_names():
    """Fields and enumerators have their places too: aggregates and the wire depend on them."""
    command = ["ctags-universal", "--options=NONE", "--quiet", "--output-format=json", "--sort=no"]
    command += ["--kinds-c++=cefgmpstv", "--fields=+a", "--language-force=c++"]
    command += ["-D", "FARSPAN_API=", "-D", "FARSPAN_ANYWHERE=", "-D", "requires(...)="]
    text = "".join(path.read_text() for path in sorted((ROOT / "include/farspan").glob("*.hpp")))
    with tempfile.NamedTemporaryFile("w") as file:
        # ctags overlooks a field of such a type.
        file.write(re.sub(r"std::function<[^;{]*?\)>", "Function", text))
        file.flush()
        said = subprocess.check_output([*command, file.name], stderr=subprocess.DEVNULL)
    hidden, places = set(), collections.Counter()
    for tag in map(json.loads, said.splitlines()):
        scope, name = tag.get("scope", ""), tag["name"]
        is_inside = re.search("::(?!literals)[a-z]", scope)
        if tag.get("access", "public") != "public" or scope in hidden or is_inside:
            hidden.add(f"{scope}::{name}")
        elif tag["kind"] in {"member", "enumerator"}:
            yield scope, f"{name}#{places[scope]}"
            places[scope] += 1
        elif not name.startswith("~") and tag.get("scopeKind") != "function":
            yield scope, name.replace(" ", "")


def names_of(statement):
    match statement:
        case ast.Assign([target]) | ast.AnnAssign(target):
            return re.findall(r"\w+", ast.unparse(target))
        case ast.ClassDef(name) | ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
            return [name]
    return []


def definitions(module):
    """What a module of the package defines or imports, read without running it."""
    path = ROOT / "python" / module.replace(".", "/")
    files = [path / "__init__.py", path.with_suffix(".py"), path.with_suffix(".pyi")]
    found = {}
    for node in ast.parse(next(file for file in files if file.exists()).read_text()).body:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("farspan."):
            found |= {alias.name: node.module for alias in node.names}
        else:
            found |= dict.fromkeys(names_of(node), node)
    return found


def describe(title, module, name):
    node = definitions(module).get(name)
    if isinstance(node, str):
        yield from describe(title, node, name)
    elif isinstance(node, ast.FunctionDef):
        yield from parameters(title, node)
    elif isinstance(node, ast.ClassDef):
        for base in node.bases:
            yield from describe(title, module, ast.unparse(base).partition("[")[0])
        bodies = {part.name: part for part in node.body if hasattr(part, "name")}
        for part in node.body:
            for own in names_of(part):
                if own == "__init__":
                    fields = re.findall(r"self\.([a-z]\w*)(?::.*)? = ", ast.unparse(part))
                    yield from ((title, field) for field in fields)
                if own == "__init__" and name in MADE_BY_USERS:
                    yield from parameters(title, part)
                elif not own.startswith("_"):
                    yield title, own
                    # A group's methods are made from private ones of the same names.
                    source = part if hasattr(part, "name") else bodies.get(f"_{own}")
                    if isinstance(source, ast.FunctionDef):
                        yield from parameters(f"{title}.{own}", source)


def parameters(title, function):
    given = [each.arg for each in function.args.args if each.arg not in {"self", "cls"}]
    yield from ((f"{title}()", f"{name}#{place}") for place, name in enumerate(given))
    yield from ((f"{title}()", each.arg) for each in function.args.kwonlyargs)


def python_names():
    for module in ["farspan", *(f"farspan.{name}" for name in MODULES.split())]:
        for name in ast.literal_eval(definitions(module)["__all__"].value):
            yield module + ".*", name
            yield from describe(f"{module}.{name}", module, name)


def command_names(*words):
    command = Path(os.environ.get("BUILD_FOLDER", ROOT / "build")) / "bin/farspan"
    said = subprocess.check_output([command, *words, "--help"], text=True)
    title = " ".join(["$ farspan", *words])
    for flags in re.findall(r"^  ((?:-[\w-]+(?:, ?)?)+)", said, re.M):
        yield from ((title, flag) for flag in re.findall(r"[\w-]+", flags))
    yield from (("$ env", name) for name in re.findall(r"\[\$(FARSPAN_\w+)\]", said))
    for word in re.findall(r"^  (\w+)", said.partition("Commands:")[2].partition("\n\n")[0], re.M):
        yield from command_names(*words, word)


def present():
    return list(dict.fromkeys([*cpp_names(), *python_names(), *command_names()]))


def listed():
    lines = (line.rpartition(": ") for line in LIST.read_text().splitlines())
    return [(scope, name) for scope, _, names in lines for name in names.split()]


class Names(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.present, cls.listed = set(present()), set(listed())

    def test_none_has_gone_or_moved(self):
        self.assertEqual(sorted(self.listed - self.present), [])

    def test_none_is_there_by_accident(self):
        self.assertEqual(sorted(self.present - self.listed), [], f"{__file__} --update adds them")


if __name__ == "__main__":
    if sys.argv[1:] == ["--update"]:
        scopes = collections.defaultdict(list)
        for scope, name in dict.fromkeys(listed() + present()):
            scopes[scope].append(name)
        LIST.write_text("".join(f"{key}: {' '.join(scopes[key])}\n" for key in sorted(scopes)))
    else:
        unittest.main()
