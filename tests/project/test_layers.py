"""Each folder under src/ includes only those before it."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LAYERS = """base topology device codec protocol transport client paging collective control node
            advice api tools cli""".split()  # noqa: SIM905
# Tools and commands stand on the public API, so that they show what any program can do.
BEHIND_THE_API = set(LAYERS[LAYERS.index("codec") : LAYERS.index("tools")])


def includes(folder):
    """Yields each file's path below `folder` with each header that it includes."""
    for file in sorted(folder.rglob("*")):
        if file.suffix in {".hpp", ".cpp", ".cu", ".cuh"}:
            for header in re.findall(r'^\s*#\s*include\s*[<"](.+?)[>"]', file.read_text(), re.M):
                yield file.relative_to(folder), header


def is_allowed(layer, header):
    used = header.partition("/")[0]
    if used not in LAYERS:
        return used != ".."
    if layer in {"tools", "cli"} and used in BEHIND_THE_API:
        return False
    return LAYERS.index(used) <= LAYERS.index(layer)


class Layers(unittest.TestCase):
    def test_every_folder_has_its_place(self):
        folders = {path.name for path in (ROOT / "src").iterdir() if path.is_dir()}
        self.assertEqual(folders - set(LAYERS), set())

    def test_folders_include_only_those_before_them(self):
        found = list(includes(ROOT / "src"))
        self.assertIn((Path("base/fail.cpp"), "base/fail.hpp"), found)
        wrong = [(file, header) for file, header in found if not is_allowed(file.parts[0], header)]
        self.assertEqual(wrong, [])

    def test_public_headers_include_only_public_and_standard_ones(self):
        found = list(includes(ROOT / "include"))
        self.assertIn((Path("farspan/farspan.hpp"), "farspan/pool.hpp"), found)
        public_or_standard = re.compile(r"farspan/(kernel/)?\w+\.hpp|[a-z_]+")
        others = [pair for pair in found if not public_or_standard.fullmatch(pair[1])]
        # Only nvcc gets to that line.
        self.assertEqual(others, [(Path("farspan/kernel/threads.hpp"), "cuda/atomic")])


if __name__ == "__main__":
    unittest.main()
