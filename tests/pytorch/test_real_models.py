"""Pretrained models from the hub, in nodes that are other processes, over TCP."""

import itertools
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import farspan.torch
import psutil
import pytest
import torch
import transformers

pytestmark = [pytest.mark.model, pytest.mark.timeout(900)]
ROOT = Path(__file__).parents[2]
GPT2 = "openai-community/gpt2"
MIB = 1 << 20


@pytest.fixture
def cluster(start_cluster):
    return start_cluster(3, "1GiB")


def bytes_of(model):
    return sum(parameter.nbytes for parameter in model.parameters())


GENERATOR = """
    import copy, ctypes, gc, hashlib, sys, torch, transformers, farspan, farspan.torch
    url, name, how, budget, folder = sys.argv[1:]
    torch.set_num_threads(1)
    pool = farspan.connect(url, transport="tcp")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    kind = getattr(transformers, transformers.AutoConfig.from_pretrained(name).architectures[0])
    if how == "load":
        model = farspan.torch.load(name, pool, int(budget))
    elif how == "offload":
        model = farspan.torch.offload(kind.from_pretrained(name), pool, int(budget))
    else:
        model = copy.deepcopy(kind.from_pretrained(name))  # All of it resident, and no file mapped.
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    print(sum(parameter.nbytes for parameter in model.parameters())); input()
    digest = hashlib.sha256()
    for prompt in ["Translate to German: the pool is full.", "Memory is"] * 2:
        options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
        inputs = tokenizer(prompt, return_tensors="pt")
        result = model.generate(**inputs, min_new_tokens=8, max_new_tokens=8, **options)
        for tensor in (result.sequences, *result.logits):
            digest.update(tensor.numpy().tobytes())
    print(digest.hexdigest()); input()
    model.save_pretrained(folder)
    print("saved"); input()
"""


def peak_of(child):
    status = Path(f"/proc/{child.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) * 1024


def go_on(child):
    print(file=child.stdin, flush=True)
    return child.stdout.readline()


def test_generation_from_a_coded_region_survives_two_of_seven_nodes(start_cluster):
    cluster = start_cluster(7, "256MiB")
    pool = cluster.connect()
    local = transformers.AutoModelForCausalLM.from_pretrained(GPT2)
    model = farspan.torch.load(GPT2, pool, bytes_of(local) // 2, redundancy="4+2")
    inputs = transformers.AutoTokenizer.from_pretrained(GPT2)("Memory is", return_tensors="pt")
    options = {"min_new_tokens": 24, "max_new_tokens": 24, "do_sample": False}
    options |= {"output_logits": True, "return_dict_in_generate": True}
    expected = local.generate(**inputs, **options)
    passes, killed = itertools.count(), []

    def kill_the_busiest(*_):
        if next(passes) in (4, 8):
            served = {path.node: path.bytes_read for path in pool.paths()}
            mortal = [index for index in range(1, 7) if index not in killed]
            killed.append(max(mortal, key=lambda index: served[cluster.addresses[index]]))
            cluster.kill(killed[-1])

    model.transformer.h[5].register_forward_pre_hook(kill_the_busiest)
    result = model.generate(**inputs, **options)
    assert len(killed) == 2
    assert result.sequences.tolist() == expected.sequences.tolist()
    assert torch.equal(torch.stack(result.logits), torch.stack(expected.logits))


@pytest.mark.parametrize(
    ("name", "share"), [(GPT2, 2), pytest.param("google/flan-t5-base", 4, marks=pytest.mark.whole)]
)
def test_generation_is_bit_identical_within_the_budget(
    cluster, start_python, tmp_path, name, share
):
    """The kernel's peak for each process, less what the local one needs besides its weights."""
    local = start_python(GENERATOR, cluster.url, name, "local", 0, tmp_path)
    weights = int(local.stdout.readline())
    Path(f"/proc/{local.pid}/clear_refs").write_text("5")
    expected = go_on(local)
    besides, budget = peak_of(local) - weights, weights // share
    local.kill()

    for how in ("offload", "load"):
        far = start_python(GENERATOR, cluster.url, name, how, budget, tmp_path)
        assert int(far.stdout.readline()) == weights
        if how == "offload":
            Path(f"/proc/{far.pid}/clear_refs").write_text("5")
        assert go_on(far) == expected
        generating = peak_of(far) - besides
        assert go_on(far) == "saved\n"
        saving = peak_of(far) - besides
        print(f"{name} by {how}: budget {budget}, generating {generating}, saving {saving}")
        assert budget / 2 < generating <= budget
        assert saving <= budget + 8 * MIB
        far.kill()
    kind = getattr(transformers, transformers.AutoConfig.from_pretrained(name).architectures[0])
    states = [kind.from_pretrained(each).state_dict() for each in (tmp_path, name)]
    torch.testing.assert_close(*states, rtol=0, atol=0)


@pytest.mark.parametrize("how", ["offload", "load"])
@pytest.mark.parametrize(
    ("name", "kind", "shape", "share"),
    [
        ("google/vit-base-patch16-224", "AutoModelForImageClassification", (1, 3, 224, 224), 8),
        ("microsoft/resnet-50", "AutoModelForImageClassification", (1, 3, 224, 224), 4),
        ("facebook/wav2vec2-base-960h", "AutoModelForCTC", (1, 16000), 8),
        ("openai/whisper-tiny", "AutoModelForSpeechSeq2Seq", (1, 80, 3000), 1.6),
    ],
)
@pytest.mark.whole
def test_vision_and_speech(pool, how, name, kind, shape, share):
    kind = getattr(transformers, kind)
    local, x = kind.from_pretrained(name), torch.randn(shape)
    if how == "load":
        far = farspan.torch.load(name, pool, bytes_of(local) / share, model=kind)
    else:
        far = farspan.torch.offload(kind.from_pretrained(name), pool, bytes_of(local) / share)
    options = {"decoder_input_ids": torch.tensor([[50258, 50259]])} if "whisper" in name else {}
    with torch.inference_mode():
        expected = local(x, **options).logits
        for _ in range(3):
            assert torch.equal(far(x, **options).logits, expected)
        if "whisper" in name:
            assert torch.equal(*(each.generate(x, max_new_tokens=4) for each in (far, local)))
    assert farspan.torch.report(far).bytes_read > bytes_of(local)


@pytest.mark.whole
def test_twenty_steps_of_gpt2_give_the_losses_of_the_local_run(pool):
    text = (ROOT / "LICENSE").read_text()[:6000]
    rows = transformers.AutoTokenizer.from_pretrained(GPT2)(text, return_tensors="pt").input_ids[0]

    def train(make_optimizer, context):
        torch.manual_seed(0)
        model, losses = transformers.AutoModelForCausalLM.from_pretrained(GPT2).train(), []
        optimizer = make_optimizer(model.parameters())
        for batch in rows[: 20 * 32].view(20, 1, 32):
            with context:
                loss = model(batch, labels=batch).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        return losses

    activations = farspan.torch.offload_activations(pool, "8MiB")
    losses = train(lambda each: farspan.torch.AdamW(each, pool, 1e-4, budget="16MiB"), activations)
    assert losses == train(lambda each: torch.optim.AdamW(each, 1e-4), torch.enable_grad())
    assert activations.traffic().bytes_read > 20 * 16 * MIB


def finetune(cluster, folder, *flags, killed_at=None):
    """The losses by step."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", "--no-python", sys.executable]
    command += [ROOT / "examples/finetune_lora.py", "--pool", cluster.url, *flags]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "FARSPAN_TRANSPORT": "tcp"}
    environment |= {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    losses = {}
    with subprocess.Popen(
        [*command, ROOT / "LICENSE", folder], env=environment, stdout=subprocess.PIPE, text=True
    ) as run:
        for line in run.stdout:
            if step := re.fullmatch(r"step (\d+) loss (.*)\n", line):
                losses[int(step[1])] = float(step[2])
                if int(step[1]) == killed_at:
                    for process in [*psutil.Process(run.pid).children(recursive=True), run]:
                        process.kill()
    assert (run.returncode == 0) == (killed_at is None)
    return losses


@pytest.mark.whole
def test_two_ranks_share_the_weights_and_resume_after_being_killed(cluster, pool, tmp_path):
    expected = finetune(cluster, tmp_path / "local", "--local")
    before = finetune(cluster, tmp_path / "far", killed_at=12)
    after = finetune(cluster, tmp_path / "far")
    assert list(after) == list(range(11, 21))
    assert before.items() <= expected.items() and {**before, **after} == expected
    assert len({round(loss, 3) for loss in expected.values()}) == 20
    adapters = [
        (tmp_path / each / "adapter_model.safetensors").read_bytes() for each in ("far", "local")
    ]
    assert adapters[0] == adapters[1]
    assert [each.name.partition("/")[0] for each in pool.list()] == ["model", "tokens"]


def test_the_example_generates(cluster):
    command = [sys.executable, ROOT / "examples/generate.py", "--pool", cluster.url]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert re.search(r"(?s)cluster is \w+.*bound by .*KV cache: read [1-9]", printed)
