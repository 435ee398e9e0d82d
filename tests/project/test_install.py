"""An installed Farspan serves another project, wherever the prefix is moved."""

import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CMAKE = os.environ["CMAKE"]


def output_of(*command):
    result = subprocess.run(command, text=True, capture_output=True, check=False)
    assert result.returncode == 0, f"{command} failed:\n{result.stdout}{result.stderr}"
    return result.stdout


class Install(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.folder = Path(scratch.name)
        output_of(CMAKE, "--install", os.environ["BUILD_FOLDER"], "--prefix", cls.folder / "first")
        cls.prefix = (cls.folder / "first").rename(cls.folder / "moved")

    def test_the_command_runs(self):
        version = output_of(self.prefix / "bin/farspan", "--version")
        self.assertEqual(version, f"farspan {os.environ['VERSION']}\n")

    def test_the_licence_is_there(self):
        self.assertIn("Apache License", (self.prefix / "share/doc/farspan/LICENSE").read_text())

    def test_nbdkit_loads_the_plugin_if_it_was_built(self):
        plugins = list(self.prefix.glob("lib*/**/nbdkit/plugins/nbdkit-farspan-plugin.so"))
        self.assertEqual(len(plugins), 1 if os.environ["NBDKIT"] else 0)
        for plugin in plugins:
            version = output_of("nbdkit", plugin, "--version")
            self.assertIn(f"\nfarspan {os.environ['VERSION']}\n", version)

    def test_nccls_plugins_export_only_its_symbols_and_need_only_the_run_time(self):
        is_sanitized = "-fsanitize" in os.environ.get("CXXFLAGS", "")
        plugins = sorted(self.prefix.glob("lib/farspan/libnccl-*-farspan.so"))
        exported = [
            output_of("nm", "--dynamic", "--defined-only", plugin).split()[2::3]
            for plugin in plugins
        ]
        expected = [
            [f"ncclProfiler_v{version}" for version in range(1, 7)],
            [f"ncclTunerPlugin_v{version}" for version in range(2, 7)],
        ]
        self.assertEqual(exported, [] if is_sanitized else expected)
        for plugin in plugins:
            needed = set(re.findall(r"lib(\S+)\.so\S* =>", output_of("ldd", plugin)))
            self.assertEqual(needed - {"m", "pthread", "gcc_s"}, {"c", "stdc++"})

    def test_the_examples_build_with_find_package_and_run(self):
        build = self.folder / "example"
        output_of(CMAKE, "-S", ROOT / "examples", "-B", build, f"-DCMAKE_PREFIX_PATH={self.prefix}")
        output_of(CMAKE, "--build", build)
        count = 32 * 2**20 // 8
        expected = f"1 + ... + {count} = {count * (count + 1) // 2}\n"
        self.assertEqual(output_of(build / "stream_sum"), expected)
        self.assertIn("on host, as in plain memory\n", output_of(build / "graph_search", "5000"))
        settings = output_of(build / "choose_gpus", "2", ROOT / "tests/machine/files/nccl.xml")
        self.assertIn("# warning: pcie-downgraded\n", settings)
        self.assertIn("CUDA_VISIBLE_DEVICES=0,1\n", settings)

    def test_the_package_names_neither_dependencies_nor_the_source_tree(self):
        files = list(self.prefix.rglob("*.cmake"))
        self.assertTrue(files)
        for file in files:
            self.assertNotIn("INTERFACE_LINK_LIBRARIES", file.read_text(), file)
            self.assertNotIn(f"{ROOT}/", file.read_text(), file)


if __name__ == "__main__":
    unittest.main()
