import copy
import gc
import io
import pickle
import random
import re
import signal
import threading
from multiprocessing.reduction import ForkingPickler

import farspan
import pytest
import torch
from farspan.torch import fetch, offload, report
from torch import nn

LAYER = 256 * 256 * 4


def stack(layers=12):
    return nn.Sequential(*(nn.Linear(256, 256, bias=False) for _ in range(layers)))


def twins(model, pool, budget, device, **options):
    return copy.deepcopy(model).to(device), offload(model, pool, budget, device=device, **options)


def smallest_budget(model, pool, **options):
    with pytest.raises(farspan.NoSpaceError, match="smallest budget that works") as caught:
        offload(model, pool, 1, **options)
    return int(re.search(r"works is (\d+) bytes", str(caught.value))[1])


class Odd(nn.Module):
    """Uses weights in an order given by its caller, twice, in part and outside their modules."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(300, 256)
        self.layers = stack(8)
        self.head = nn.Linear(256, 300)
        self.head.weight = self.table.weight
        self.loose = nn.Parameter(torch.randn(3, 256, 256))

    def forward(self, tokens, order):
        x = self.table(tokens) + self.table.weight[5]
        for index in order:
            x = torch.tanh(self.layers[index](x) + x @ self.layers[7 - index].weight.T)
        x = (
            x @ self.loose[order[0] % 3]
            + self.loose.sum(dim=(0, 1))
            + self.loose.chunk(2, 1)[1][0, 0]
        )
        return self.head(x)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_any_order_of_use_gives_the_same_bits(any_pool, device, mode):
    local, far = twins(Odd(), any_pool, 4 * LAYER, device)
    assert far.head.weight is far.table.weight
    chance = random.Random(1)
    for _ in range(12):
        order = chance.choices(range(8), k=chance.randint(1, 10))
        for _ in range(chance.randint(1, 4)):
            tokens = torch.randint(300, (2, 5), device=device)
            with mode():
                assert torch.equal(far(tokens, order), local(tokens, order))


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (
            lambda: nn.Sequential(nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.Conv2d(32, 8, 3)),
            (2, 3, 9, 9),
        ),
        (lambda: nn.Conv2d(8, 32, 3).to(memory_format=torch.channels_last), (2, 8, 9, 9)),
        (
            lambda: nn.TransformerEncoder(
                nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), 3
            ),
            (2, 7, 64),
        ),
        (lambda: nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), (2, 7, 64)),
        (lambda: nn.Sequential(nn.Linear(32, 32), nn.GRU(32, 64, 2)), (5, 2, 32)),
        (lambda: nn.Sequential(nn.Linear(32, 32), nn.LSTM(32, 64, 2)), (5, 2, 32)),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(8, 16, 3)), (2, 8, 9)),
        (lambda: stack(3).bfloat16(), (2, 256)),
    ],
)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_standard_modules_run_in_the_smallest_budget_that_the_error_names(
    pool, device, make, shape, mode
):
    model = make().eval()
    needed = smallest_budget(model, pool, device=device)
    with pytest.raises(farspan.NoSpaceError):
        offload(model, pool, needed - 1, device=device)
    local, far = twins(model, pool, needed, device)
    x = torch.randn(shape, device=device, dtype=next(local.parameters()).dtype)
    for _ in range(3):
        with mode():
            torch.testing.assert_close(far(x), local(x), rtol=0, atol=0)


def test_an_operator_on_several_weights_names_the_budget_that_it_needs(pool):
    far = offload(stack(3), pool, LAYER)
    with pytest.raises(farspan.NoSpaceError, match=rf"0.weight, 2.weight.* is {2 * LAYER} bytes"):
        far[0].weight + far[2].weight
    assert far(torch.ones(256)).shape == (256,)


def test_what_the_budget_allows_stays_resident_and_the_rest_comes_ahead(pool, device, eventually):
    far, x = offload(stack(), pool, 7 * LAYER, device=device), torch.ones(4, 256, device=device)
    for _ in range(3):
        far(x)
    report(far, reset=True)
    for _ in range(50):
        far(x)
    result = report(far)
    assert (result.resident_bytes, result.bytes_read) == (4 * LAYER, 50 * 8 * LAYER)
    assert (result.weight_bytes, result.batch_size, result.transports) == (12 * LAYER, 4, ("tcp",))


@pytest.mark.parametrize("prefetch", [True, False])
def test_the_next_weights_come_before_they_are_asked_for(cluster, eventually, prefetch):
    pool = cluster.connect(timeout=1)
    far, x = offload(stack(), pool, 3 * LAYER, prefetch=prefetch), torch.ones(256)
    for _ in range(3):
        far(x)
    layers = 3 * 12 + (3 if prefetch else 0)
    eventually(lambda: sum(path.bytes_read for path in pool.paths()) >= (layers - 3) * LAYER)
    threading.Event().wait(0.3)
    cluster.kill(0), cluster.kill(1)
    if prefetch:
        assert far[:3](x).shape == (256,)
    with pytest.raises(farspan.UnavailableError):
        far[3 if prefetch else 0](x)


def test_a_model_that_fits_is_fetched_once(pool):
    far = offload(stack(), pool, "1GiB")
    for turn in range(6):
        far(torch.ones(256))
        if turn == 2:
            report(far, reset=True)
    assert report(far).bytes_read == 0


def test_only_the_rows_of_a_large_table_are_fetched(pool, device):
    local, far = twins(nn.Embedding(10_000, 256), pool, "8KiB", device)
    tokens = torch.tensor([[3, 9999], [3, 0]], device=device)
    assert torch.equal(far(tokens), local(tokens))
    assert report(far).bytes_read == 3 * 1024
    assert torch.equal(far.weight[-tokens], local.weight[-tokens])
    assert torch.equal(far.weight[tokens, tokens % 7], local.weight[tokens, tokens % 7])
    assert torch.equal(far.weight.index_select(0, tokens[0]), local.weight[tokens[0]])
    assert far(tokens[:0]).shape == (0, 2, 256)
    for wrong in (10_000, -1):
        with pytest.raises(IndexError, match="out of range"):
            far(torch.tensor([wrong], device=device))


@pytest.mark.parametrize("kind", ["gpt2", "t5", "llama"])
def test_generation_is_bit_identical(pool, device, tiny, generate, kind):
    local, far = twins(tiny(kind), pool, "700KiB", device)
    for tokens in (8, 3, 5):
        assert generate(far, tokens) == generate(local, tokens)


def test_gradients_flow_through_frozen_weights_that_autograd_does_not_keep(pool, device):
    model = nn.Sequential(nn.Linear(256, 256), stack().requires_grad_(False))
    local, far = twins(model, pool, 3 * LAYER, device)
    assert type(far[0].weight) is nn.Parameter
    for _ in range(4):
        x = torch.randn(3, 256, device=device)
        for each in (local, far):
            each(x).square().sum().backward()
        assert torch.equal(far[0].weight.grad, local[0].weight.grad)
    assert report(far).bytes_read >= 4 * 2 * 9 * LAYER


@pytest.mark.parametrize("options", [{"foreach": False}, {"foreach": True}, {"fused": True}])
def test_weights_in_the_pool_can_be_trained(pool, device, options):
    local, far = twins(Odd(), pool, 4 * LAYER, device)
    tokens = torch.randint(300, (2, 5), device=device)
    for model in (local, far):
        optimizer = torch.optim.AdamW(model.parameters(), 1e-4, **options)
        for _ in range(3):
            optimizer.zero_grad()
            model(tokens, [0, 3]).logsumexp(-1).mean().backward()
            optimizer.step()
    for name, values in local.state_dict().items():
        torch.testing.assert_close(fetch(far.state_dict()[name]), values)


def test_changes_in_place_reach_the_pool(pool, device):
    local, far = twins(stack(), pool, 4 * LAYER, device)
    x = torch.ones(256, device=device)
    for change in (
        lambda m: m[0].weight.mul_(2),
        lambda m: m[1].weight[3:5, ::2].zero_(),
        lambda m: m[2].weight.copy_(m[2].weight.T.clone()),
        lambda m: m[3].weight[7].copy_(x),
        lambda m: setattr(m[4].weight, "data", m[5].weight * 3),
        lambda m: torch.add(x, x, out=m[6].weight[0]),
        lambda m: m.load_state_dict({k: v.flip(0) for k, v in m.state_dict().items()}),
    ):
        with torch.no_grad():
            far(x), change(local), change(far)
            assert torch.equal(far(x), local(x))
            assert all(
                torch.equal(a.weight.clone(), b.weight) for a, b in zip(far, local, strict=True)
            )


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_nothing_that_leaves_an_operator_is_a_frame(pool, mode):
    local, far = twins(stack(), pool, LAYER, "cpu")
    x = torch.ones(256)
    with mode():
        takes = [
            lambda w: w.type_as(x),
            lambda w: w.contiguous(),
            lambda w: w.to(x.dtype),
            lambda w: w.reshape(-1),
            lambda w: w.T.reshape(-1),
            lambda w: torch.dropout(w, 0.5, False),
            lambda w: torch.einsum("ij->ji", w),
            lambda w: torch.broadcast_tensors(w, x)[0],
            lambda w: w.view(torch.int16)[1:, 3:],
        ]
        taken = [take(far[0].weight) for take in takes]
        far(x)
        for take, values in zip(takes, taken, strict=True):
            assert torch.equal(values, take(local[0].weight))


def test_a_state_dict_is_saved_copied_and_loaded(pool, device, tmp_path):
    local, far = twins(Odd(), pool, 4 * LAYER, device)
    file = io.BytesIO()
    torch.save(far.state_dict(), file)
    file.seek(0)
    loaded = torch.load(file, map_location=device)
    assert loaded["head.weight"].is_set_to(loaded["table.weight"])
    farspan.torch.save(far.state_dict(), tmp_path / "odd.safetensors")
    from safetensors.torch import load_file

    for state in (loaded, load_file(tmp_path / "odd.safetensors"), copy.deepcopy(far).state_dict()):
        assert {type(values) for values in state.values()} == {torch.Tensor}
        torch.testing.assert_close(state, local.state_dict(), rtol=0, atol=0, check_device=False)
    assert far.to(device) is far and report(far).pool_bytes > 0


def test_what_needs_an_address_is_refused_unless_it_is_kept(pool):
    far = offload(stack(3), pool, 2 * LAYER, keep=["1.*"])
    assert far[1].weight.data_ptr() != 0
    weight = far[0].weight.detach()
    for use in (weight.data_ptr, weight.numpy, weight.t_, far.half, far.share_memory):
        with pytest.raises(farspan.UnsupportedError, match=r"[02]\.weight is in the pool"):
            use()
    assert far[1].weight.dtype == torch.float32 and weight.untyped_storage().nbytes() == 0
    with pytest.raises(farspan.Error, match="in the pool"):
        pool.create_scratch(LAYER).write(0, weight)


@pytest.mark.parametrize(
    ("make", "options", "words"),
    [
        (lambda: stack().to("meta"), {}, "farspan.torch.load"),
        (lambda: nn.LazyLinear(4), {}, "lazy"),
        (nn.ReLU, {}, "no weights"),
        (stack, {"keep": ["typo*"]}, "typo"),
        (stack, {"storage": "int3"}, "int3"),
        (stack, {"device": "cuda:99"}, "cuda:99"),
        (stack, {"device": "mps"}, "mps"),
        (lambda: "gpt2", {}, "str"),
    ],
)
def test_bad_arguments_are_named(pool, make, options, words):
    with pytest.raises(farspan.InvalidArgumentError, match=words):
        offload(make(), pool, "4MiB", **options)


def test_a_failure_leaves_the_model_as_it_was(start_cluster):
    model, pool = stack(), start_cluster(1, "2MiB").connect()
    before = list(model.parameters())
    with pytest.raises(farspan.NoSpaceError):
        offload(model, pool, "1MiB")
    small = model[:3]
    small[2].weight.data[0, 0] = torch.inf
    with pytest.raises(farspan.InvalidArgumentError, match=r"2\.weight holds infinity"):
        offload(small, pool, "1MiB", storage="int8")
    assert all(a is b for a, b in zip(model.parameters(), before, strict=True))
    offload(small, pool, "1MiB")
    with pytest.raises(farspan.InvalidArgumentError, match="already"):
        offload(small, pool, "1MiB")


@pytest.mark.parametrize("transport", ["tcp", "shm"])
@pytest.mark.parametrize("backward", [False, True])
def test_a_node_lost_in_a_pass_gives_an_error_or_the_right_numbers(
    cluster, device, transport, backward
):
    local, far = twins(stack(24), cluster.connect(transport), 3 * LAYER, device)
    x = torch.randn(256, device=device, requires_grad=True)
    right = local(x)
    far(x), far(x)
    if backward:
        result = far(x)
        cluster.kill(1)
    else:
        far[5].register_forward_hook(lambda *_: cluster.nodes[1].poll() or cluster.kill(1))
    for _ in range(3):
        try:
            if backward:
                gradient = torch.autograd.grad(result.sum(), x, retain_graph=True)
                expected = torch.autograd.grad(right.sum(), x, retain_graph=True)
                assert torch.equal(gradient[0], expected[0])
            else:
                assert torch.equal(far(x), right)
            assert transport == "shm"  # Its mapping of the node's memory outlives the node.
        except farspan.Error as error:
            assert error.code in ("unavailable", "lost")


def test_a_pass_works_again_after_a_timeout_and_after_ctrl_c(cluster):
    local, far = twins(stack(24), cluster.connect(timeout=2), 3 * LAYER, "cpu")
    x = torch.randn(256)
    far(x), far(x)
    cluster.freeze(1)
    with pytest.raises(farspan.TimedOutError):
        far(x)
    cluster.resume(1)
    assert torch.equal(far(x), local(x))

    def interrupt(*_):
        raise KeyboardInterrupt

    before, chance = signal.signal(signal.SIGVTALRM, interrupt), random.Random(1)
    try:
        for _ in range(100):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, chance.uniform(0.001, 0.01), 0.5)
                while True:
                    far(x)
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            assert torch.equal(far(x), local(x))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def test_threads_share_a_model(pool, device):
    local, far = twins(stack(), pool, 4 * LAYER, device)
    inputs, results = torch.randn(3, 256, device=device), []
    if device.type == "cuda":
        torch.cuda.synchronize()

    def work(x):
        with torch.cuda.stream(torch.cuda.Stream()) if x.is_cuda else torch.no_grad():
            results.extend(torch.equal(far(x), local(x)) for _ in range(20))

    threads = [threading.Thread(target=work, args=(x,)) for x in inputs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [True] * 60


def test_the_report_says_what_holds_the_run_up():
    common = {"bytes_read": 1, "bytes_written": 0, "waited_seconds": 0.0, "transports": ("tcp",)}
    common |= {"weight_bytes": 1, "pool_bytes": 1, "budget_bytes": 1, "resident_bytes": 0}
    common |= {"rows_on_device": 0, "rows_on_nodes": 0, "rows_gathered": 0, "gathering": {}}
    slow = farspan.torch.Report(**common, compute_seconds=1, link_seconds=3.1, batch_size=2)
    assert (slow.bound, slow.batch_size_to_hide_link) == ("link", 7)
    assert "bound by the link" in str(slow) and "at least 7" in str(slow)
    fast = farspan.torch.Report(**common, compute_seconds=4, link_seconds=1, batch_size=8)
    assert (fast.bound, fast.batch_size_to_hide_link) == ("computation", 2)


def test_the_report_counts_a_stalled_link_as_waiting_not_computing(cluster, device):
    far = offload(stack(24), cluster.connect(), 3 * LAYER, device=device)
    assert report(far).bound is None
    x = torch.ones(2, 256, device=device)
    far(x)
    report(far, reset=True)
    cluster.freeze(1)
    threading.Timer(2, cluster.resume, [1]).start()
    far(x)
    result = report(far)
    assert result.bound == "link"
    assert min(result.waited_seconds, result.link_seconds) > 1 > result.compute_seconds > 0


def test_an_operator_can_change_several_matrices_of_one_stack(pool):
    local, far = twins(Odd(), pool, 4 * LAYER, "cpu")
    for model in (local, far):
        with torch.no_grad():
            torch._foreach_mul_(list(model.loose.unbind(0)), 2.0)
            torch.aminmax(model.loose[2], dim=0, out=(model.loose[0, 0], model.loose[1, 1]))
    assert torch.equal(fetch(far.loose), local.loose)


def test_hooks_and_shared_memory_survive(pool):
    def make():
        torch.manual_seed(0)
        model = stack(6)
        model[1].weight.data = model[0].weight.data.T
        both = torch.randn(300, 256) / 16
        model[2].weight.data, model[3].weight.data = both[:256], both[44:]
        model[4].weight.register_hook(lambda gradient: gradient * 0)
        return model

    local, far = make(), offload(make(), pool, 4 * LAYER)
    assert report(far).pool_bytes == 3 * LAYER
    for model in (local, far):
        for _ in range(2):
            model(torch.ones(256)).sum().backward()
            torch.optim.SGD(model.parameters(), 0.1).step()
    assert torch.equal(far(torch.ones(256)), local(torch.ones(256)))


def test_a_table_larger_than_the_budget_goes_to_a_local_model_and_to_another_process(pool):
    local, far = twins(nn.Embedding(10_000, 256), pool, "8KiB", "cpu")
    other = nn.Embedding(10_000, 256)
    other.load_state_dict(far.state_dict())
    assert torch.equal(other.weight, local.weight)
    sent = ForkingPickler.dumps(far.state_dict())
    assert torch.equal(pickle.loads(sent)["weight"], local.weight)


def test_what_is_no_pool_is_named():
    for call in (
        lambda: offload(stack(), "farspan://ram-1:7411", "1MiB"),
        lambda: farspan.torch.load("folder", None, "1MiB"),
        lambda: farspan.torch.KVCache(None),
        lambda: farspan.torch.AdamW(stack().parameters(), 1e-3),
        lambda: farspan.torch.offload_activations("1GiB"),
        lambda: farspan.torch.Array.put("name", "name", [1]),
    ):
        with pytest.raises(farspan.InvalidArgumentError, match=r"farspan\.connect"):
            call()


def test_a_dropped_model_makes_way_for_the_next():
    gc.disable()
    try:
        with farspan.connect("embedded", embedded_memory="16MiB") as pool:
            for _ in range(3):
                assert offload(stack(40), pool, "1MiB")(torch.ones(256)).shape == (256,)
    finally:
        gc.enable()
