"""Each block of Python runs as it stands, but smaller and on the CPU, after given.py."""

import re

import manual
import pytest


@pytest.fixture(scope="module", autouse=True)
def models():
    """The stage has no network."""
    from transformers import AutoModel

    for name in "openai-community/gpt2", "google/flan-t5-base":
        AutoModel.from_pretrained(name)


def test_every_block(stage, tmp_path):
    """In one process, since PyTorch takes seconds to import."""
    for number, block in enumerate(blocks := manual.blocks("python")):
        code = re.sub(r'"cuda(:0)?"', '"cpu"', manual.shrink(block.code))
        (tmp_path / f"block-{number:02}.py").write_text(f"#{block}\n{code}")
    script = f"""
        start_guarded_pool
        start_pool 6
        python {manual.ROOT}/tests/docs/given.py block-*.py
    """
    said = stage(script, RANK="0", WORLD_SIZE="1", MASTER_ADDR="localhost", MASTER_PORT="29500")
    assert said.count("== ran ") == len(blocks) > 20
