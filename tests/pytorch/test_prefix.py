import copy
import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import farspan
import pytest
import torch
import transformers
from farspan.torch import KVCache, offload, reuse_prefixes

GPT2 = "openai-community/gpt2"
TOKENS = torch.randint(2, 2000, (4, 100), generator=torch.Generator().manual_seed(1))
#: Four blocks of 8 tokens, and 3 more.
PROMPT = TOKENS[:1, :35]
SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 2000}
SIZES |= {"bos_token_id": 1, "eos_token_id": None, "pad_token_id": 0, "initializer_range": 0.2}
#: What each architecture needs besides.
KINDS = {
    "llama": {},
    "gpt2": {},
    "bloom": {},
    "gemma2": {"head_dim": 16, "sliding_window": 12},
    "mixtral": {"num_local_experts": 4},
    "deepseek_v3": {"num_key_value_heads": 4, "kv_lora_rank": 16, "q_lora_rank": 16},
}


def make(kind="llama", device="cpu", **changes):
    """Its weights are large, so that the logits tell a wrong prefix from the right one."""
    config = transformers.AutoConfig.for_model(kind, **{**SIZES, **KINDS.get(kind, {}), **changes})
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config).eval().to(device)


def run(model, prompt=PROMPT, **options):
    options = {"attention_mask": (prompt != 0).long(), "max_new_tokens": 3} | options
    options = {k: v.to(model.device) if torch.is_tensor(v) else v for k, v in options.items()}
    result = model.generate(
        input_ids=prompt.to(model.device),
        output_logits=True,
        return_dict_in_generate=True,
        **options,
    )
    return result.sequences, torch.stack(result.logits)


def check(model, reuse, prompt=PROMPT, **options):
    """Compares a call with that of a plain copy. Returns how many tokens it reused and saved."""
    before = reuse.stats()
    found = run(model, prompt, **options)
    reuse.flush()
    after = reuse.stats()
    expected = run(copy.deepcopy(model), prompt, **options)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-3)
    assert reuse.stats() == after
    return after.reused_tokens - before.reused_tokens, after.saved_tokens - before.saved_tokens


def padded(*rows):
    rows = [row.flip(0) for row in rows]
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).flip(1)


@pytest.fixture
def attach(pool):
    attached = []

    def start(model, pool=pool, **options):
        attached.append(reuse_prefixes(model, pool, **{"block_tokens": 8, "timeout": 60} | options))
        return attached[-1]

    yield start
    for each in attached:
        each.close()


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_goes_on_from_what_another_has_saved(attach, device, kind):
    first, second = make(kind, device), make(kind, device)
    assert check(first, attach(first)) == (0, 32)
    reuse = attach(second)
    assert check(second, reuse) == (32, 0)
    assert check(second, reuse, PROMPT[:, :32]) == (31, 0)
    assert check(second, reuse, PROMPT[:, :7]) == (0, 0)
    branch = torch.cat([PROMPT[:, :20], TOKENS[1:2, :30]], dim=1)
    assert check(second, reuse, branch) == (16, 32)
    assert check(second, reuse, branch) == (48, 0)
    # The same blocks after another first one.
    assert check(second, reuse, PROMPT[:, 8:]) == (0, 24)
    assert str(reuse.stats()) == "6 calls reused 127 of 201 tokens, saved 56 and dropped 0"


def test_a_window_that_only_the_cache_applies(attach):
    model = make("llama", sliding_window=12)
    reuse = attach(model)
    assert [check(model, reuse) for _ in range(2)] == [(0, 32), (32, 0)]


def test_what_is_reused_is_not_computed_until_it_is_closed(attach, monkeypatch):
    model, lengths, embed = make(), [], torch.nn.functional.embedding
    reuse = attach(model)

    def note(ids, *args):
        lengths.append(ids.shape[1])
        return embed(ids, *args)

    check(model, reuse)
    monkeypatch.setattr(torch.nn.functional, "embedding", note)
    run(model)
    model(PROMPT)
    run(pickle.loads(pickle.dumps(model)))
    reuse.close()
    run(model)
    assert lengths == [3, 1, 1, 35, 35, 1, 1, 35, 1, 1]


@pytest.mark.parametrize("kind", ["gpt2", "gemma2"])
def test_batches_with_padding(attach, device, kind):
    model = make(kind, device)
    reuse = attach(model)
    batch = padded(TOKENS[0, :40], torch.cat([TOKENS[0, :17], TOKENS[1, :10]]), TOKENS[0, :5])
    assert check(model, reuse, batch) == (0, 40)
    # The second row has 13 columns of padding and two blocks, and all rows go on from there.
    assert check(model, reuse, batch) == (29 + 16, 0)
    assert check(model, reuse, TOKENS[:3, :35]) == (0, 64)
    assert check(model, reuse, TOKENS[[2, 0, 2, 1], :35]) == (96, 0)


@pytest.mark.parametrize(
    "options",
    [{"num_beams": 3}, {"prompt_lookup_num_tokens": 2}, {"guidance_scale": 2.0}],
)
def test_beams_speculation_and_guidance(attach, device, options):
    model = make("llama", device)
    reuse = attach(model)
    assert [check(model, reuse, **options) for _ in range(2)] == [(0, 32), (32, 0)]


def test_an_evicted_block_ends_the_prefix_and_is_saved_again(attach, pool, monkeypatch):
    model, batches, get = make(), [], farspan.Store.get_batch
    reuse = attach(model)
    check(model, reuse)

    def evict_and_get(store, keys, *args, **options):
        if not batches:
            assert store.remove(keys[2])
        batches.append(keys)
        return get(store, keys, *args, **options)

    monkeypatch.setattr(farspan.Store, "get_batch", evict_and_get)
    assert [check(model, reuse) for _ in range(2)] == [(16, 8), (32, 0)]
    assert reuse.stats().failures == 0


def test_earlier_blocks_come_first_and_generate_does_not_wait_for_them(attach, monkeypatch):
    model, batches, put, go = make(), [], farspan.Store.put_batch, threading.Event()
    token_bytes = 2 * 2 * 32 * 4
    reuse = attach(model, backlog=48 * token_bytes)

    def put_later(store, keys, *args, **options):
        batches.append((store, keys))
        assert go.wait(60)
        return put(store, keys, *args, **options)

    monkeypatch.setattr(farspan.Store, "put_batch", put_later)
    run(model, TOKENS[:2, :17])
    run(model, TOKENS[2:3, :35])
    assert (reuse.stats().saved_tokens, reuse.stats().dropped_tokens) == (0, 16)
    go.set()
    reuse.flush()
    assert check(model, reuse, TOKENS[2:3, :35]) == (16, 16)
    store, keys = max(batches, key=lambda batch: len(batch[1]))
    store.remove_batch(keys[2:]).result()
    assert check(model, reuse, TOKENS[:2, :17]) == (16, 16)


def one_weight(model):
    with torch.no_grad():
        model.model.layers[0].mlp.up_proj.weight[5, 7] += 1


def one_row_uncounted(model):
    model.model.embed_tokens.weight.data[PROMPT[0, 3]] += 1


def one_column_uncounted(model):
    model.model.layers[0].mlp.up_proj.weight.data[:, 9] += 1


def another_epsilon(model):
    model.model.layers[0].input_layernorm.variance_epsilon = 1.0


def another_config(model):
    model.config.num_hidden_layers = 1


def other_frequencies(model):
    model.model.rotary_emb.inv_freq = model.model.rotary_emb.inv_freq / 2


@pytest.mark.parametrize(
    "change",
    [
        one_weight,
        one_row_uncounted,
        one_column_uncounted,
        another_epsilon,
        another_config,
        other_frequencies,
        torch.nn.Module.double,
    ],
)
def test_a_changed_model_shares_only_with_its_like(attach, device, change):
    model, twin = make("llama", device), make("llama", device)
    reuse = attach(model)
    check(model, reuse)
    change(model)
    assert check(model, reuse) == (0, 32)
    change(twin)
    assert check(twin, attach(twin)) == (32, 0)


def test_refresh_finds_any_change(attach):
    model = make(vocab_size=40_000)
    reuse = attach(model)
    check(model, reuse)
    model.lm_head.weight.data[-1, -1] += 1
    reuse.refresh()
    assert check(model, reuse) == (0, 32)


def test_autocast_has_blocks_of_its_own(attach, device):
    model = make("llama", device)
    reuse = attach(model)
    check(model, reuse)
    results = []
    for expected in (0, 32):
        with torch.autocast(device.type, torch.bfloat16), torch.inference_mode():
            results.append(run(model, max_new_tokens=1)[1])
        reuse.flush()
        assert reuse.stats().reused_tokens == expected
    torch.testing.assert_close(*results, rtol=0, atol=0.25)


def test_adapters_never_share_blocks(attach, device):
    import peft

    base = make("llama", device)
    reuse = attach(base)
    assert check(base, reuse) == (0, 32)
    config = peft.LoraConfig(r=4, target_modules=["k_proj", "up_proj"], init_lora_weights=False)
    model = peft.get_peft_model(base, config, "one")
    model.add_adapter("two", config)
    model.eval()
    for name, expected in [("one", (0, 32)), ("two", (0, 32)), ("one", (32, 0))]:
        model.set_adapter(name)
        assert check(model, reuse) == expected
    with model.disable_adapter():
        assert check(model, reuse) == (0, 32)
    assert check(model, reuse, adapter_names=["two"]) == (0, 0)
    assert check(model.merge_and_unload(), reuse) == (0, 32)


@pytest.mark.parametrize("order", ["offload first", "reuse first"])
def test_an_offloaded_model_shares_with_a_local_one(attach, pool, device, order):
    local, far = make("llama", device), make("llama", device)
    check(local, attach(local))
    reuse = attach(far) if order == "reuse first" else None
    offload(far, pool, "700KiB")
    reuse = reuse or attach(far)
    assert check(far, reuse) == (32, 0)
    torch.testing.assert_close(
        run(far, past_key_values=KVCache(pool)), run(local), rtol=0, atol=1e-3
    )
    assert reuse.stats().reused_tokens == 64
    far.model.layers[0].mlp.up_proj.weight.data[5, 7] += 1
    assert check(far, reuse) == (0, 32)
    rounded = offload(make("llama", device), pool, "2MiB", storage="int8")
    assert check(rounded, attach(rounded)) == (0, 32)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"attention_mask": (torch.arange(35) != 9).long()[None]}, "hides more than padding"),
        ({"position_ids": torch.arange(35)[None] * 2}, "do not count the tokens from 0"),
        ({"token_type_ids": torch.ones_like(PROMPT)}, "given token_type_ids"),
        ({"inputs_embeds": torch.linspace(-1, 1, 35 * 64).view(1, 35, 64)}, "given inputs_embeds"),
        ({"output_hidden_states": True}, "output_hidden_states"),
        ({"use_cache": False}, "without a cache"),
        ({"cache_implementation": "static", "disable_compile": True}, "StaticCache"),
        ({"prefill_chunk_size": 16}, "in chunks"),
    ],
)
def test_other_inputs_are_computed_plainly(attach, device, caplog, options, reason):
    model = make("gpt2", device)
    reuse = attach(model)
    assert check(model, reuse, **options) == (0, 0)
    assert check(model, reuse) == (0, 32)
    assert check(model, reuse, **options) == (0, 0)
    [(found, count)] = reuse.stats().computed_plainly.items()
    assert reason in found and count == 2
    assert caplog.text.count(found) == 1


def test_a_cache_that_the_caller_has_filled_is_left_alone(attach):
    model, results = make(), []
    reuse = attach(model)
    check(model, reuse)
    for each in (model, make()):
        cache = transformers.DynamicCache()
        with torch.no_grad():
            each(TOKENS[1:2, :8], past_key_values=cache)
        results.append(run(each, past_key_values=cache))
    torch.testing.assert_close(*results, rtol=0, atol=0)
    assert reuse.stats().computed_plainly == {"the cache holds tokens already": 1}


def steered():
    model = make()
    model.model.layers[0].mlp.register_forward_hook(lambda module, args, output: output + 1)
    return model


def with_images():
    vision = {"model_type": "clip_vision_model", "image_size": 8, "patch_size": 4, **SIZES}
    text = {"model_type": "llama", **SIZES}
    config = transformers.LlavaConfig(vision_config=vision, text_config=text, image_token_index=1)
    return transformers.LlavaForConditionalGeneration(config).eval()


@pytest.mark.parametrize(
    ("build", "prompt", "options", "reason"),
    [
        (lambda: make().train(), PROMPT, {}, "training mode"),
        (steered, PROMPT, {}, "a hook on a LlamaMLP"),
        (lambda: make(is_causal=False), PROMPT, {}, "depend on later tokens"),
        (lambda: make("lfm2", layer_types=["conv", "full_attention"]), PROMPT, {}, "cache has a"),
        (lambda: make("bloom"), padded(PROMPT[0], PROMPT[0, :20]), {}, "takes no position_ids"),
        (
            with_images,
            torch.cat([torch.ones(1, 4, dtype=torch.int64), PROMPT], dim=1),
            {"pixel_values": torch.ones(1, 3, 8, 8)},
            "the model is given",
        ),
    ],
)
def test_other_models_are_computed_plainly(attach, build, prompt, options, reason):
    model = build()
    reuse = attach(model)
    assert [check(model, reuse, prompt, **options) for _ in range(2)] == [(0, 0)] * 2
    [(found, count)] = reuse.stats().computed_plainly.items()
    assert reason in found and count == 2


def test_an_encoder_and_decoder_is_computed_plainly(attach, tiny):
    model = tiny("t5")
    reuse = attach(model)
    assert check(model, reuse) == (0, 0)
    assert reuse.stats().computed_plainly == {"the model has an encoder": 1}


def test_a_model_that_ignores_its_position_ids_is_found_out(attach, monkeypatch):
    forward = transformers.GPT2Model.forward

    def without_positions(*args, **kwargs):
        return forward(*args, **kwargs | {"position_ids": None})

    monkeypatch.setattr(transformers.GPT2Model, "forward", without_positions)
    model = make("gpt2")
    reuse = attach(model)
    assert check(model, reuse) == (0, 0)
    assert "does not go on from its cached" in str(reuse.stats())


@pytest.mark.parametrize(
    "changes",
    [
        {"max_position_embeddings": 40, "rope_parameters": {"rope_type": "dynamic", "factor": 4.0}},
        {
            "max_position_embeddings": 160,
            "rope_parameters": {
                "rope_type": "longrope",
                "factor": 4.0,
                "original_max_position_embeddings": 40,
                "short_factor": [1.0] * 8,
                "long_factor": [4.0] * 8,
            },
        },
    ],
)
def test_rope_that_scales_with_the_length_reuses_short_prompts_only(attach, changes):
    model = make(**changes)
    reuse = attach(model)
    assert [check(model, reuse) for _ in range(2)] == [(0, 32), (32, 0)]
    assert check(model, reuse, TOKENS[:1], max_new_tokens=1) == (0, 0)
    assert "RoPE scales" in str(reuse.stats())
    check(model, reuse)
    assert check(model, reuse) == (32, 0)


def test_threads_share_a_model(attach, device):
    model, prompts = make("llama", device), [TOKENS[n % 4, None, : 20 + n] for n in range(16)]
    expected = [run(model, prompt) for prompt in prompts]
    reuse = attach(model)
    with ThreadPoolExecutor(4) as threads:
        for _ in range(2):
            found = list(threads.map(lambda prompt: run(model, prompt), prompts))
            torch.testing.assert_close(found, expected, rtol=0, atol=1e-3)
            reuse.flush()
    assert reuse.stats().saved_tokens == 4 * 32 < reuse.stats().reused_tokens


@pytest.mark.parametrize("node", [0, 1])
@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_a_failed_node_is_a_miss(attach, cluster, fault, node):
    first, model = make(), make()
    assert check(first, attach(first, block_tokens=2), TOKENS[:1]) == (0, 100)
    reuse = attach(model, cluster.connect(timeout=1), block_tokens=2, timeout=1)
    getattr(cluster, fault)(node)
    assert check(model, reuse, TOKENS[:1])[0] < 99
    assert reuse.stats().failures > 0 and cluster.addresses[node] in reuse.stats().last_failure


def test_a_frozen_pool_is_left_alone_and_used_again_when_it_is_back(
    attach, start_cluster, eventually
):
    cluster, model = start_cluster(1), make()
    # The connection alone would wait for longer than the test may take.
    pool = cluster.connect(timeout=3600)
    cluster.freeze(0)
    reuse = attach(model, pool, timeout=0.25)
    assert [check(model, reuse) for _ in range(2)] == [(0, 0)] * 2
    stats = reuse.stats()
    assert stats.failures >= 2 and stats.failures + sum(stats.computed_plainly.values()) == 3
    cluster.resume(0)
    eventually(lambda: check(model, reuse) == (32, 0))
    cluster.freeze(0)
    torch.testing.assert_close(run(model), run(make()), rtol=0, atol=0)
    assert reuse.stats().failures > stats.failures
    cluster.resume(0)


def test_a_removed_store_is_made_again_and_a_closed_pool_is_a_miss(attach, cluster, eventually):
    model, pool = make(), cluster.connect()
    reuse = attach(model, pool)
    check(model, reuse)
    cluster.connect().remove_store("prefixes")
    eventually(lambda: check(model, reuse) == (0, 32))
    assert check(model, reuse) == (32, 0)
    pool.close()
    assert check(model, reuse) == (0, 0)
    assert "closed" in reuse.stats().last_failure


def test_bad_arguments_are_refused(attach, pool):
    model = make()
    pool.store("other", fingerprint="something else")
    for options, message in [
        ({"block_tokens": 0}, "block_tokens"),
        ({"timeout": None}, "timeout"),
        ({"backlog": "much"}, "backlog"),
        ({"pool": "farspan://"}, "farspan.connect"),
        ({"store": "other"}, "fingerprint"),
    ]:
        with pytest.raises(farspan.InvalidArgumentError, match=message):
            attach(model, **options)
    with pytest.raises(farspan.InvalidArgumentError, match="that generates"):
        attach(model.model)
    attach(model)
    with pytest.raises(farspan.InvalidArgumentError, match="already"):
        attach(model)


SAVER = """
    import json, sys, torch, transformers, farspan.torch
    url, name, tokens = sys.argv[1:]
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    farspan.torch.reuse_prefixes(model, farspan.connect(url, transport="tcp"), timeout=60)
    model.generate(torch.tensor([json.loads(tokens)]), max_new_tokens=1)
"""


@pytest.mark.model
def test_a_second_process_finds_900_tokens_of_gpt2(cluster, pool, start_python):
    text = (Path(__file__).parents[2] / "LICENSE").read_text()
    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2)
    prefix = tokenizer(" ".join(text.split()[:800])).input_ids[:900]
    assert len(prefix) == 900
    first = start_python(
        SAVER, cluster.url, GPT2, json.dumps(prefix + tokenizer(" Why?").input_ids)
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(GPT2)
    prompt = torch.tensor([prefix + tokenizer("\n\nIn short, the licence says").input_ids])
    options = {"max_new_tokens": 16, "attention_mask": torch.ones_like(prompt)}
    expected = run(model, prompt, **options)
    assert first.wait() == 0
    with reuse_prefixes(model, pool, timeout=60) as reuse:
        torch.testing.assert_close(run(model, prompt, **options), expected, rtol=0, atol=1e-2)
    assert (reuse.stats().reused_tokens, reuse.stats().failures) == (896, 0)
