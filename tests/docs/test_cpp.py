"""Each block of C++ runs as it stands, but smaller, in a project that the manual's CMake builds."""

import re
import subprocess

import manual

KERNEL = re.compile(r"^__global__.*?^}\n", re.DOTALL | re.MULTILINE)
# What a block needs beyond given.hpp, by a word of its own.
LEADS = {
    "in.load": "auto array = region.array(); auto in = array.view<const float>();",
    'pool.create("vectors"': 'pool.remove("vectors");',
    '"kv", {.fingerprint': "for (auto& old : pool.status().stores) pool.remove_store(old.name);",
}


def as_struct(number, block):
    code = manual.shrink(block.code).replace("1'000'000", "1'000")
    code = re.sub(r"<<<.*?>>>", "", re.sub(r"^#include.*", "", code, flags=re.MULTILINE))
    if kernels := "".join(KERNEL.findall(code)):
        code = KERNEL.sub("", code).replace('"cuda:0"', '"host"')
    lead = " ".join(text for word, text in LEADS.items() if word in code)
    return f"""
        struct Block{number} : Given {{
          {kernels}
          void run() {{ {lead} {{
#line {block.line} "{block.page}"
{code}
          }} }}
        }};
    """


def program(blocks):
    cases = (f"case {number}: Block{number}().run(); break;" for number in range(len(blocks)))
    return f"""
        #include "{manual.ROOT}/tests/docs/given.hpp"
        {"".join(as_struct(*each) for each in enumerate(blocks))}
        int main(int, char** argv) {{ switch (std::stoi(argv[1])) {{ {" ".join(cases)} }} }}
    """


def test_every_block(stage, tmp_path, build, gpu_server):
    blocks, [linking] = manual.blocks("cpp"), manual.blocks("cmake")
    (tmp_path / "app.cpp").write_text(program(blocks))
    head = "cmake_minimum_required(VERSION 3.22)\nproject(app CXX)\nadd_executable(app app.cpp)\n"
    (tmp_path / "CMakeLists.txt").write_text(head + linking.code)
    for command in (
        ["cmake", "--install", build, "--prefix", "prefix"],
        ["cmake", "-B", "app", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix"],
        ["cmake", "--build", "app"],
    ):
        subprocess.run(command, cwd=tmp_path, check=True)
    script = f"""
        start_guarded_pool
        start_pool 6
        for number in $(seq 0 {len(blocks) - 1}); do
          echo "== block $number"
          app/app $number
          farspan ls --json | jq -r '.regions[].name' | xargs -rn1 farspan rm
        done
    """
    doubles = gpu_server | {"CUDA_DOUBLE_DEVICES": "2"}
    doubles["LD_LIBRARY_PATH"] += f":{build}/cuda_double"
    said = stage(script, RANK="0", WORLD_SIZE="1", MASTER_ADDR="localhost", **doubles)
    assert said.count("== block") == len(blocks) > 20
