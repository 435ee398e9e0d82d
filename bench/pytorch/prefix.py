"""Measures the time to the first token with a prefix in the store, against computing it.

Another process has saved the prefixes and ended. This one has the model twice, plain and reusing
prefixes over TCP, and gives both the same prompts. docs/benchmarks.md has the method.
"""

import argparse
import multiprocessing
import statistics
import sys
import time
from importlib.metadata import version
from pydoc_data.topics import topics
from typing import Any

import farspan.torch
import torch
import transformers
from nodes import nodes
from torch import Tensor

MODEL = "openai-community/gpt2"
PREFIX_TOKENS, QUESTION_TOKENS = 900, 16


def load(device: str) -> Any:
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    return model.to(device)


def first_token(model: Any, prompt: Tensor) -> tuple[float, int]:
    """The seconds from the call until the token is on the host, and the token."""
    prompt = prompt[None].to(model.device)
    options = {"attention_mask": torch.ones_like(prompt), "max_new_tokens": 1, "do_sample": False}
    start = time.perf_counter()
    token = int(model.generate(prompt, pad_token_id=0, **options)[0, -1])
    return time.perf_counter() - start, token


def save(url: str, device: str, prefixes: list[list[int]]) -> None:
    model = load(device)
    with (
        farspan.connect(url, transport="tcp") as pool,
        farspan.torch.reuse_prefixes(model, pool),
    ):
        for prefix in prefixes:
            first_token(model, torch.tensor(prefix))


def make_prompts(count: int) -> Tensor:
    """Passages of Python's reference, no two of which begin alike."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    text = " ".join(" ".join(topics[name] for name in sorted(topics)).split())
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids)
    prompts = tokens.unfold(0, PREFIX_TOKENS + QUESTION_TOKENS, PREFIX_TOKENS + QUESTION_TOKENS)
    if count > len(prompts):
        sys.exit(f"there is text for {(len(prompts) - 1) // 2} turns at most")
    return prompts[:count]


def race(plain: Any, ours: Any, reuse: Any, prompts: Tensor) -> tuple[list[float], list[float]]:
    """The seconds of each, in alternating order."""
    seconds: dict[Any, list[float]] = {plain: [], ours: []}
    for turn, prompt in enumerate(prompts):
        tokens = set()
        for model in (ours, plain) if turn % 2 == 0 else (plain, ours):
            elapsed, token = first_token(model, prompt)
            reuse.flush()
            seconds[model].append(elapsed)
            tokens.add(token)
        if len(tokens) > 1:
            sys.exit("the first tokens differ")
    return seconds[plain], seconds[ours]


def show(name: str, plain: list[float], ours: list[float]) -> None:
    def spread(seconds: list[float]) -> str:
        low, middle, high = (1e3 * f(seconds) for f in (min, statistics.median, max))
        return f"{middle:.0f} ms ({low:.0f} to {high:.0f})"

    ratio = statistics.median(plain) / statistics.median(ours)
    print(f"{name}: plain {spread(plain)}, Farspan {spread(ours)}, {ratio:.2f} times as soon")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=9)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--smoke", action="store_true", help="one turn, to test function")
    args = parser.parse_args()
    turns = 1 if args.smoke else args.turns
    if turns < 1:
        parser.error("--turns is at least 1")
    prompts = make_prompts(2 * turns + 1)
    stored, new, warm_up = prompts.split(turns)

    with nodes(2, f"{256 + 128 * turns}MiB") as url:
        arguments = (url, args.device, stored[:, :PREFIX_TOKENS].tolist())
        saver = multiprocessing.get_context("spawn").Process(target=save, args=arguments)
        saver.start()
        saver.join()
        if saver.exitcode:
            sys.exit("the first process failed")
        plain, ours = load(args.device), load(args.device)
        for model in (plain, ours):
            first_token(model, warm_up[0])
        with farspan.connect(url, transport="tcp") as pool:
            start = time.perf_counter()
            with farspan.torch.reuse_prefixes(ours, pool) as reuse:
                setting_up = time.perf_counter() - start
                hits = race(plain, ours, reuse, stored)
                reused = reuse.stats().reused_tokens
                misses = race(plain, ours, reuse, new)
    stats = reuse.stats()
    if stats.failures or stats.reused_tokens != reused or reused < turns * PREFIX_TOKENS * 0.99:
        sys.exit(f"the prefixes were not found as planned: {stats}")

    print(f"{MODEL}, a prefix of {PREFIX_TOKENS} tokens and {QUESTION_TOKENS} more")
    show(f"{reused // turns} tokens in the store", *hits)
    show("none in the store", *misses)
    print(f"reuse_prefixes took {setting_up:.2f} s, the first hit {hits[1][0] * 1e3:.0f} ms")
    packages = ", ".join(f"{each} {version(each)}" for each in ("torch", "transformers"))
    print(
        f"Medians of {turns} turns on {args.device}, {torch.get_num_threads()} threads. {packages}"
    )


if __name__ == "__main__":
    main()
