"""Usage: given.py FILE...

Runs each file with the names that the manual's examples take for granted. What a file prints must
be what the comments after its calls of `print` say, where those begin with no letter.
"""

import ast
import asyncio
import contextlib
import io
import os
import re
import sys
from pathlib import Path

import farspan
import farspan.torch
import numpy
import torch
import transformers


class Given(dict):
    """Makes a name's value when it is first used."""

    def __missing__(self, name):
        if name not in MAKERS:
            raise KeyError(name)
        self[name] = MAKERS[name](self)
        return self[name]


def small_model(given):
    config = transformers.GPT2Config(n_layer=2, n_embd=64, n_head=2, vocab_size=100)
    return transformers.GPT2LMHeadModel(config).eval()


def labelled_rows(given):
    farspan.torch.Array.put(given["pool"], "labels", numpy.arange(600))
    return numpy.zeros((600, 8), "float32")


TOKENS = torch.arange(40)[None]
MAKERS = {
    "pool": lambda given: farspan.connect(),
    "region": lambda given: given["pool"].create_scratch("4MiB"),
    "url": lambda given: "farspan://ram-9",
    "model": small_model,
    "inputs": lambda given: {"input_ids": TOKENS, "max_new_tokens": 2},
    "batch": lambda given: {"input_ids": TOKENS, "labels": TOKENS},
    "array": labelled_rows,
    "buffer": lambda given: bytearray(4096),
    "tensor": lambda given: torch.zeros(1024),
    "total": lambda given: 0,
    "path": lambda given: "vectors.bin",
    "offset": lambda given: 0,
}


def run(source, name):
    given = Given(farspan=farspan, numpy=numpy, os=os, torch=torch)
    if "report(model, reset" in source:
        given["model"] = farspan.torch.offload(given["model"], given["pool"], budget="1MiB")
        given["model"](TOKENS)
    code = compile(source, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if waits := eval(code, given):
            asyncio.run(waits)
    for promised in re.findall(r"print\(.*\)  # ((?:b'|\W|\d).*)", source):
        assert promised in printed.getvalue().splitlines(), (name, printed.getvalue())


for file in sys.argv[1:]:
    text = Path(file).read_text()
    run(text, title := text.partition("\n")[0])
    with farspan.connect() as pool:
        for region in pool.list():
            pool.remove(region.name)
    print("== ran", title)
