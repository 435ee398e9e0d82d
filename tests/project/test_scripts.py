"""The scripts behind the Make targets, on a made-up test suite and a made-up system."""

import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"

SUITE = r"""
add_test(passes true)
add_test(fails false)
add_test(absent ./no-such-program)
add_test(needs_gpu printf "a.cpp:1: Skipped\nno GPU here\n[  SKIPPED ] A.B\n")
set_tests_properties(needs_gpu PROPERTIES SKIP_REGULAR_EXPRESSION SKIPPED LABELS gpu)
add_test(lazy sh -c "echo not today && exit 77")
set_tests_properties(lazy PROPERTIES SKIP_RETURN_CODE 77)
"""


class InFolder(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)


class RunTests(InFolder):
    def run_tests(self, pattern, *options):
        (self.folder / "CTestTestfile.cmake").write_text(SUITE)
        command = [SCRIPTS / "run-tests", *options, self.folder, "-R", pattern]
        result = subprocess.run(command, text=True, capture_output=True, check=False)
        return result.returncode, result.stdout

    def test_skips_are_shown_with_their_reasons_and_not_as_passed(self):
        status, output = self.run_tests("passes|needs_gpu|lazy")
        self.assertEqual(status, 0)
        self.assertIn("Skipped (no GPU here):\n  needs_gpu\n", output)
        self.assertIn("Skipped (not today):\n  lazy\n", output)
        self.assertNotIn("100%", output)
        self.assertTrue(output.endswith("\n1 passed, 0 failed, 2 skipped\n"), output)

    def test_a_failure_or_a_missing_program_fails(self):
        status, output = self.run_tests("passes|fails|absent")
        self.assertEqual(status, 1)
        self.assertTrue(output.endswith("\n1 passed, 2 failed, 0 skipped\n"), output)

    def test_only_the_given_label_may_skip(self):
        self.assertEqual(self.run_tests("passes|needs_gpu", "--may-skip", "gpu")[0], 0)
        status, output = self.run_tests("passes|needs_gpu|lazy", "--may-skip", "gpu")
        self.assertEqual(status, 1)
        self.assertIn("lazy may not skip (not today)", output)

    def test_running_nothing_fails(self):
        self.assertNotEqual(self.run_tests("matches-nothing")[0], 0)


class Tidy(InFolder):
    """A stand-in for clang-tidy objects to bad.cpp, cannot compile twin.cpp beside another file,
    and like the real one objects to an included source file unless it is told not to."""

    def tidy(self, *names):
        stand_in = self.folder / "clang-tidy-22"
        stand_in.write_text(
            "#!/bin/sh\necho run >>runs\n"
            'case "$*" in *include=*twin.cpp*) echo "[clang-diagnostic-error]"; exit 1;;\n'
            '  *bad.cpp*) echo "finding in bad.cpp"; exit 1;;\n'
            "  *=-bugprone-suspicious-include*) ;;\n"
            '  *--include=*) echo "suspicious include"; exit 1;; esac\n'
        )
        stand_in.chmod(0o755)
        files = [self.folder / name for name in names]
        entries = [{"file": str(f), "command": f"c++ -o t.dir/{f.name}.o -c {f}"} for f in files]
        (self.folder / "compile_commands.json").write_text(json.dumps(entries))
        for file in files:
            file.touch()
        result = subprocess.run(
            [SCRIPTS / "tidy", self.folder, *files],
            env=os.environ | {"PATH": f"{self.folder}:{os.environ['PATH']}"},
            text=True,
            capture_output=True,
            check=False,
        )
        return result.returncode, result.stdout, (self.folder / "runs").read_text().count("run")

    def test_a_sound_target_takes_one_run(self):
        self.assertEqual(self.tidy("a.cpp", "b.cpp", "c.cpp"), (0, "", 1))

    def test_a_finding_in_any_file_fails_and_is_shown_once(self):
        self.assertEqual(self.tidy("a.cpp", "bad.cpp", "c.cpp"), (1, "finding in bad.cpp\n", 1))

    def test_a_clash_hides_no_finding(self):
        self.assertEqual(self.tidy("bad.cpp", "twin.cpp"), (1, "finding in bad.cpp\n", 3))

    def test_files_that_only_clash_pass(self):
        self.assertEqual(self.tidy("a.cpp", "twin.cpp"), (0, "", 3))


class InstallPackages(InFolder):
    """PATH holds only what each test puts there, so the real apt is out of reach."""

    def setUp(self):
        super().setUp()
        for tool in ("awk", "bash", "dirname", "env"):
            (self.folder / tool).symlink_to(shutil.which(tool))

    def provide(self, name, body):
        (self.folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.folder / name).chmod(0o755)

    def provide_apt(self, installed):
        self.provide("sudo", 'exec "$@"')
        self.provide("apt-get", 'echo "apt-get $DEBIAN_FRONTEND $*"')
        self.provide("dpkg-query", f'case "$3" in {installed}) echo installed;; esac')

    def install(self, purpose):
        command = [SCRIPTS / "install-packages", purpose]
        environment = os.environ | {"PATH": str(self.folder)}
        result = subprocess.run(
            command, env=environment, text=True, capture_output=True, check=False
        )
        return result.returncode, result.stderr

    def test_only_what_is_missing_is_installed(self):
        self.provide_apt(installed="clang-*")
        self.provide("git", "")
        status, output = self.install("lint")
        self.assertEqual(status, 0)
        self.assertRegex(output, "apt-get noninteractive .* --no-install-recommends shellcheck\n$")

    def test_apt_is_not_run_when_nothing_is_missing(self):
        self.provide_apt(installed="*")
        self.assertEqual(self.install("build"), (0, ""))

    def test_without_apt_what_is_missing_is_named(self):
        self.provide("ninja", "")
        status, output = self.install("build")
        self.assertEqual(status, 1)
        self.assertIn("libisal-dev (the header isa-l/crc.h)", output)
        self.assertNotIn("ninja", output)

    def test_an_unknown_purpose_is_refused(self):
        self.assertEqual(self.install("biuld")[0], 2)


if __name__ == "__main__":
    unittest.main()
