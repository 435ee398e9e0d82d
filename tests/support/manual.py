"""The blocks of code in the manual, and a place of their own to run them."""

import dataclasses
import re
import subprocess
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "bench/README.md", *sorted(ROOT.glob("docs/*.md"))]


@dataclasses.dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    code: str

    def __str__(self):
        return f"{self.page}:{self.line}"


def blocks(*languages):
    found = []
    for page in PAGES:
        text = page.read_text()
        for match in re.finditer(r"^ *```(\w*)\n(.*?)^ *```", text, re.DOTALL | re.MULTILINE):
            line = text.count("\n", 0, match.start(2)) + 1
            if not languages or match[1] in languages:
                name = str(page.relative_to(ROOT))
                found.append(Block(name, line, match[1], textwrap.dedent(match[2])))
    return found


def shrink(code):
    """Sizes of a GiB and more become 16 MiB for each, and 128 MiB at most."""

    def smaller(size):
        mib = int(size[1]) * (16 if size[3] == "G" else 1024)
        return f"{min(mib, 128)}{size[2]}MiB"

    return re.sub(r"\b(\d+)(_?)([GT])iB\b", smaller, code)


def run_on_stage(script, folder, environment):
    """Runs a shell script after tests/docs/stage.sh, in namespaces that end with it."""
    command = ["unshare", "--map-root-user", "--net", "--mount", "--pid", "--mount-proc"]
    command += ["--kill-child", "bash", "-c", f"source {ROOT}/tests/docs/stage.sh\n{script}"]
    done = subprocess.run(
        command,
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    assert done.returncode == 0, done.stdout[-6000:]
    return done.stdout
