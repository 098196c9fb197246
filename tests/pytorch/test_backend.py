"""`torch.compile(backend="lanewise")` against eager mode."""

import copy
import inspect
import logging
import os
import threading
import weakref

import pytest

import lanewise as lw
from support.processes import run_python

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.testing import assert_close  # noqa: E402

from lanewise.torch import backend, kernels  # noqa: E402


def compiled(function, dynamic=False, **options):
    return torch.compile(function, backend=backend, dynamic=dynamic, fullgraph=True, options={"strict": True} | options)


def assert_same(function, *inputs, **options):
    assert_close(compiled(function, **options)(*inputs), function(*inputs), check_stride=True, equal_nan=True)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(16), nn.Linear(16, 48), nn.Linear(16, 16)

    def forward(self, x):
        q, k, v = (part.unflatten(2, (2, 8)).transpose(1, 2) for part in self.qkv(self.norm(x)).split(16, 2))
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return x + functional.gelu(self.out(y))


def convolutions():
    layers = [nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 1)]
    model = nn.Sequential(*layers)
    nn.init.uniform_(model[1].running_var, 0.5, 2)
    nn.init.normal_(model[1].running_mean)
    return model


def frames_of(monkeypatch):
    """The frames that are built from now on."""
    from lanewise.torch import frames

    found, original = [], frames.Frame.__init__
    monkeypatch.setattr(frames.Frame, "__init__", lambda self, *args: (original(self, *args), found.append(self))[0])
    return found


@torch.no_grad()
def test_equal_layers_share_kernels_and_memory_for_every_size(monkeypatch, tmp_path):
    model, built = nn.Sequential(Block(), Block(), Block()), frames_of(monkeypatch)
    fast, x = compiled(model, dynamic=None), torch.randn(3, 7, 16)
    for dim in (0, 1):
        torch._dynamo.mark_dynamic(x, dim)
    found = kernels(fast, x)
    names = [kernel.name.removeprefix("fused_") for kernel in found]
    assert names == ["native_layer_norm", "linear", "scaled_dot_product_flash_attention_for_cpu", "linear_gelu_add"]
    before = lw.cache_info().traces
    for x in (torch.randn(3, 7, 16), torch.randn(2, 19, 16), torch.randn(5, 4, 16)):
        assert_close(fast(x), model(x), check_stride=True)
        assert built[-1].arena_bytes <= 6 * x.nbytes  # One block's values, of the 17 that all three have.
    assert lw.cache_info().traces == before
    assert "gelu" in found[-1].explain()
    found[0].save_html(tmp_path / "page.html")
    assert "aten.native_layer_norm.default(" in (tmp_path / "page.html").read_text()


@torch.no_grad()
def test_a_changed_parameter_is_seen():
    model, x = nn.Linear(8, 8), torch.randn(4, 8)
    fast = compiled(model)
    for change in (lambda: None, lambda: model.weight.data.mul_(2), lambda: setattr(model.bias, "data", torch.ones(8))):
        change()
        assert_close(fast(x), model(x))


@torch.no_grad()
def test_freezing_folds_norms_and_keeps_models_apart():
    model, other, x = convolutions().eval(), convolutions().eval(), torch.randn(2, 3, 8, 8)
    fast = compiled(model, freeze=True)
    first, pool, last = kernels(fast, x)
    assert (first.name, last.name) == ("fused_convolution_relu", "fused_convolution")
    assert "constant" in first.ir()
    image = pool.build.variant.request.arguments["x0"]
    assert image.strides[1] == 4, "a convolution hands on its result with the channels last"
    assert_close(fast(x), model(x), check_stride=True)
    assert_close(compiled(other, freeze=True)(x), other(x))
    assert_close(fast(x), model(x))
    model.load_state_dict(other.state_dict())
    assert_close(fast(x), other(x))


@torch.no_grad()
def test_a_frozen_result_is_new_memory_and_a_written_buffer_is_not_frozen():
    class Counting(nn.Linear):
        def forward(self):
            self.bias += 1
            return self.weight * 2, self.bias * 2

    model = Counting(2, 2)
    fast = compiled(model, freeze=True)
    for _ in range(2):
        doubled, counts = fast()
        assert_close((doubled, counts), (model.weight * 2, model.bias * 2))
        doubled.zero_()


@torch.no_grad()
def test_freezing_copies_no_weight_and_holds_its_memory_until_the_next_call(monkeypatch):
    monkeypatch.setattr(lw.Constant, "__init__", None)
    model, x = nn.Linear(8, 8), torch.randn(4, 8)
    fast, old = compiled(model, freeze=True), weakref.ref(model.weight.untyped_storage())
    fast(x)
    model.weight.data = torch.randn(8, 8)
    assert old() is not None, "new data could take its address, and pass for it"
    assert_close(fast(x), model(x))
    assert old() is None


@pytest.mark.heavy
@torch.no_grad()
def test_freezing_takes_winograd_for_large_convolutions():
    layers = [nn.Conv2d(64, 64, 3, padding=1) for _ in range(2)]
    model = nn.Sequential(nn.ReLU(), layers[0], nn.ReLU(), layers[1], nn.Tanh(), nn.MaxPool2d(2))
    fast, x = compiled(model, freeze=True), torch.randn(1, 64, 15, 14)
    found = sum("winograd" in inspect.getsource(kernel.build.function) for kernel in kernels(fast, x))
    assert found == 1, "the two share a kernel, though their epilogues differ"
    assert_close(fast(x), model(x), rtol=1e-4, atol=1e-4)


def train(model, call, x, steps):
    torch.manual_seed(1)
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1), []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = (call(x).float() - 1).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def assert_trains_alike(model, x, tolerance, **options):
    twin = copy.deepcopy(model)
    losses = train(model, compiled(model, **options), x, 10)
    assert losses == pytest.approx(train(twin, twin, x, 10), rel=tolerance)
    assert losses[-1] < losses[0]
    assert_close(model.state_dict(), twin.state_dict(), rtol=10 * tolerance, atol=tolerance)


def test_training_with_dropout_follows_eager_mode():
    model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.3), nn.Tanh())
    assert_trains_alike(model, torch.randn(6, 8), 1e-5)


def test_equal_calls_are_merged_unless_they_draw_or_are_returned():
    def repeats(x):
        torch.rand(3)  # It is unused, but moves the stream on.
        noise = torch.randn_like(x) - torch.randn_like(x)
        return x.exp() * x.exp() * noise, x + 1, x + 1, (x * 0.0).signbit() == (x * -0.0).signbit()

    x, fast, results = torch.randn(5, requires_grad=True), compiled(repeats), []
    for function in (fast, repeats):
        torch.manual_seed(0)
        results.append(function(x))
    assert_close(*results)
    assert results[0][1].data_ptr() != results[0][2].data_ptr()
    assert sum(inspect.getsource(kernel.build.function).count("aten.exp") for kernel in kernels(fast, x)) == 1


@pytest.mark.heavy
@pytest.mark.parametrize("norm_first", [False, True])
@torch.no_grad()
def test_an_encoder_layer_runs_in_kernels(norm_first):
    activation = "gelu" if norm_first else "relu"
    layer = nn.TransformerEncoderLayer(8, 2, 8, activation=activation, batch_first=True, norm_first=norm_first).eval()
    for parameter in layer.parameters():
        parameter.normal_(0, 0.4)
    causal = torch.ones(3, 3, dtype=torch.bool).triu(1) if norm_first else None
    assert_same(layer, torch.randn(2, 3, 8), causal, torch.arange(3) >= torch.tensor([[2], [3]]))


@pytest.mark.heavy
@pytest.mark.parametrize(
    "build, shape, dtype, tolerance, dynamic",
    [
        (Block, (3, 7, 16), torch.float64, 1e-10, True),
        (Block, (3, 7, 16), torch.bfloat16, 3e-2, False),
        (convolutions, (4, 3, 8, 8), torch.float32, 1e-4, False),
    ],
)
def test_training_follows_eager_mode(build, shape, dtype, tolerance, dynamic):
    assert_trains_alike(build().to(dtype), torch.randn(shape, dtype=dtype), tolerance, dynamic=dynamic)


def test_types_follow_pytorch_where_numpy_differs():
    def mixed(i, b, h, f):
        return (
            *(i / 2, i * 1.5, i + h, b + 300, b.sum(), i.sqrt(), h * torch.tensor(0.1, dtype=torch.float64)),
            *(f.sign(), (h + h * 0.3) - h, h == 0.1, i**-i, (f * 100).nan_to_num().to(torch.uint8)),
        )

    h, f = torch.tensor([0.1, 3, 257], dtype=torch.bfloat16), torch.tensor([-1.5, torch.nan, 3])
    assert_same(mixed, torch.tensor([-1, 2, 7]), torch.tensor([1, 100, 255], dtype=torch.uint8), h, f)


def test_results_have_the_strides_and_the_aliases_of_eager_mode():
    def views(x, image):
        y = x.t() * 2
        return y, y[1:], x[0], y.clone(), functional.max_pool2d(image, 2)

    x, image = torch.randn(4, 6), torch.randn(1, 2, 4, 4).to(memory_format=torch.channels_last)
    y, rows, row, clone, _ = results = compiled(views)(x, image)
    assert_close(results, views(x, image), check_stride=True)
    assert (rows.data_ptr(), row.data_ptr()) == (y[1:].data_ptr(), x.data_ptr())
    assert clone.data_ptr() != y.data_ptr()


def test_strides_are_eager_modes_where_pytorch_traces_others():
    def odd(x, y, mean):
        resized = functional.interpolate(x, 6, mode="nearest-exact")
        return x.copysign(y), x.logical_or(y), x // 2, functional.batch_norm(x, mean, mean.abs()), resized

    assert_same(odd, torch.randn(4, 3, 2).permute(2, 1, 0), torch.randn(4, 3).T, torch.randn(3))


def test_inputs_change_in_place():
    def update(a, b, cache, position):
        cache[position] = a
        old = a.clone()
        a.copy_(b)
        b.copy_(old)
        return cache.sum(0)

    inputs = torch.randn(4), torch.randn(4), torch.zeros(5, 4)
    twins, fast = copy.deepcopy(inputs), compiled(update, dynamic=True)
    for position in (2, 3, 4):
        assert_close((fast(*inputs, position), inputs), (update(*twins, position), twins))


@pytest.mark.parametrize("starts", [(6, 2, 7), (2, 6, 3)])
def test_a_write_shows_in_an_input_that_overlaps(starts):
    def update(a, b):
        return a.mul_(2) + b

    torch._dynamo.reset_code(update.__code__)
    fast = compiled(update, strict=False)
    for start in starts:
        x, twin = torch.arange(13.0), torch.arange(13.0)
        assert_close((fast(x[:6], x[start:][:6]), x), (update(twin[:6], twin[start:][:6]), twin))


def test_a_part_of_an_input_is_written_without_a_copy_of_the_rest():
    def append(keys, values, old, rows, x):
        before = old * 1
        keys[rows], values[:, 1], old[2] = x, x[0, 0] * 2, x[0]
        return keys.sum(0) + values.sum(0), before

    inputs = *(torch.randn(5, 4) for _ in range(3)), torch.tensor([3, 1]), torch.randn(2, 4)
    twins, fast = copy.deepcopy(inputs), compiled(append)
    assert_close((fast(*inputs), inputs), (append(*twins), twins))
    scatters = [kernel.name for kernel in kernels(fast, *inputs) if "scatter" in kernel.name or "put" in kernel.name]
    assert len(scatters) == 1, "only `old` has another reader"


def test_what_has_no_rule_runs_in_pytorch_and_is_named_once(caplog):
    def mixed(x, z, elsewhere):
        y = (x * 2).sort().values
        return y[y > 0].sum() + 1, (z * z).real + 1, elsewhere + 1, z.conj().imag * 2

    inputs = torch.randn(9), torch.randn(3, dtype=torch.complex64), torch.ones(3, device="meta")
    fast = compiled(mixed, strict=False)
    with caplog.at_level(logging.WARNING, "lanewise.torch"):
        for _ in range(2):
            assert_close(fast(*inputs), mixed(*inputs))
    (line,) = (record.message for record in caplog.records if record.name == "lanewise.torch")
    for part in ("aten.sort.default (it has no rule)", "a shape depends on data", "torch.complex64", "on meta"):
        assert part in line
    with pytest.raises(lw.Error, match=r"`strict` is set.*aten.sort"):
        compiled(lambda x: x.sort().values)(inputs[0])


def test_a_rule_may_decline():
    def pooled(x):
        return functional.avg_pool2d(x + 1, 2, divisor_override=3) * 2

    assert_same(pooled, torch.randn(1, 2, 4, 4), strict=False)
    with pytest.raises(lw.Error, match=r"avg_pool2d.default \(it has a divisor_override\)"):
        compiled(pooled)(torch.randn(1, 2, 4, 4))


def test_a_sparse_tensor_is_left_to_pytorch():
    sparse, x = torch.eye(3).to_sparse(), torch.randn(3, 3)
    assert_close(torch.compile(lambda a, b: (a @ b).relu(), backend=backend)(sparse, x), x.relu())


def test_bad_indices_and_divisors_raise():
    fast = compiled(lambda x, i, d: (x.gather(0, i), 7 // d))
    x, good = torch.randn(3), torch.tensor([1, 2])
    for index, divisor, error in [
        ([0, 3], good, IndexError),
        ([0, -1], good, IndexError),
        ([0, 1], good - 1, ZeroDivisionError),
    ]:
        with pytest.raises(error):
            fast(x, torch.tensor(index), divisor)
    assert_close(fast(x, good, good), (x[1:], 7 // good))


@pytest.mark.parametrize(
    "settings, text",
    [
        ({"options": {"frieze": True}}, "no option 'frieze'"),
        ({"options": {"strict": 1}}, "True or False"),
        ({"mode": "max-autotune"}, "no mode"),
    ],
)
def test_unknown_options_are_refused(settings, text):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=text):
        torch.compile(lambda x: x + 1, backend=backend, **settings)(torch.ones(2))


def test_strides_that_tracing_did_not_foresee_are_followed():
    @torch.library.custom_op("lanewise_tests::transposed_copy", mutates_args=())
    def transposed_copy(x: torch.Tensor) -> torch.Tensor:
        return x.t().contiguous().t() if x[0, 0] else x[1:].clone()

    transposed_copy.register_fake(torch.empty_like)
    fast, x = compiled(lambda x: transposed_copy(x) + 1, strict=False), torch.rand(3, 4) + 1
    assert_close(fast(x), x + 1)
    with pytest.raises(lw.Error, match=r"\[2, 4\] on cpu, but was traced as torch.float32\[3, 4\]"):
        fast(x * 0)


def test_threads_may_call_at_once():
    fast, wrong = compiled(lambda x: (x @ x).softmax(0) @ x), []

    def work(x):
        expected = (x @ x).softmax(0) @ x
        wrong.extend(not torch.allclose(fast(x), expected, atol=1e-4) for _ in range(100))

    inputs = torch.randn(3, 32, 32).unbind()
    fast(inputs[0])
    threads = [threading.Thread(target=work, args=[x]) for x in inputs]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert wrong == [False] * 300


@pytest.mark.heavy
@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="threads cannot be counted")
def test_by_name_with_no_compiler_on_pytorchs_threads_and_then_from_the_disk(cache_dir, monkeypatch):
    script = """
        import os, torch, lanewise as lw
        torch.set_num_threads(2)
        function = lambda x: (x @ x).relu().sum(1)
        x = torch.randn(256, 256)
        expected, fast = function(x), torch.compile(function, backend="lanewise", options={"strict": True})
        torch.compile(lambda x: x + 1, backend="aot_eager")(x)
        threads = len(os.listdir("/proc/self/task"))
        torch.testing.assert_close(fast(x), expected, rtol=1e-4, atol=1e-3)
        print(len(os.listdir("/proc/self/task")) - threads, lw.cache_info().compiles, lw.cache_info().disk_hits)
    """
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("LANEWISE_NUM_THREADS", "2")
    assert [run_python(script) for _ in range(2)] == ["0 2 0", "0 0 2"]
