"""`compute_at`, `inline` and `store`: what they keep in scratch, and what they refuse."""

import re

import numpy as np
import pytest

import lanewise as lw
from lanewise.backend import targets
from lanewise.ir.dialect import ops
from lanewise.passes import pipeline
from lanewise.passes.core.rebuild import walk
from lanewise.primitives import attention, conv2d, softmax
from lanewise.schedule import compute_at, inline, store
from support.stages import interpret, stage_texts, traced

HEADS, SIZE = 8, 64


def scratch_bytes(kernel, *args, target="haswell", **kwargs):
    """Of one thread, once every copy has been added."""
    module = traced(kernel, *args, **kwargs)
    pipeline.run(module, targets.resolve(target), kernel._options.schedule, until="precompute")
    arrays = (op.array for op in walk(ops.kernel_of(module), ops.AllocOp))
    return sum(array.type.nbytes.hi for array in arrays if not array.constant)


def sample(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@lw.kernel
def typed(q, k, v):
    return softmax(q @ k.mT / 8) @ v


@lw.kernel
def with_einsum(q, k, v):
    scores = np.einsum("hid,hjd->hij", q, k) * 0.125
    weights = np.exp(scores - scores.max(-1)[..., None])
    return np.einsum("hij,hjd->hid", weights, v) / weights.sum(-1)[..., None]


@lw.kernel
def with_axes(q, k, v):
    h, i, d = q.axes("h i d")
    j, e = lw.axis("j", k.shape[1]), lw.axis("e", v.shape[2])
    score = (q[h, i, d] * k[h, j, d]).sum(d) / 8
    weight = np.exp(score - score.max(j))
    return lw.array((weight / weight.sum(j) * v[h, j, e]).sum(j), h, i, e)


@lw.kernel
def keys_first(q, k, v):
    scores = k @ q.mT / 8
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return (v.mT @ (weights / weights.sum(axis=1, keepdims=True))).mT


SPELLINGS = [attention, typed, with_einsum, with_axes, keys_first]


@pytest.mark.parametrize("kernel", SPELLINGS, ids=lambda kernel: kernel.__name__)
def test_attention_takes_scratch_in_proportion_to_its_length(kernel):
    for length, target in ((1000, "znver5"), (16_384, "haswell")):
        q = lw.spec((HEADS, length, SIZE), np.float32)
        assert scratch_bytes(kernel, q, q, q, out=q, target=target) < 4000 * length


def test_so_does_attention_that_is_added_to_its_queries():
    @lw.kernel
    def residual(q, k, v):
        q += typed(q, k, v)

    q = lw.spec((HEADS, 4096, SIZE), np.float32)
    assert scratch_bytes(residual, q, q, q) < 4000 * 4096
    q, k = sample(2, 600, SIZE), sample(2, 600, SIZE, seed=1)
    scores = np.exp(q.astype(np.float64) @ k.mT / 8)
    for v in (k.copy(), (own := q.copy())):
        expected, updated = q + scores / scores.sum(-1, keepdims=True) @ v, own if v is own else q.copy()
        residual(updated, k, v)
        np.testing.assert_allclose(updated, expected, atol=1e-5)


@pytest.mark.parametrize("kernel", [attention, typed], ids=lambda kernel: kernel.__name__)
def test_so_does_its_gradient(kernel):
    for length in (1000, 16_384, 200_000):
        q = lw.spec((HEADS, length, SIZE), np.float32)
        assert scratch_bytes(lw.vjp(kernel, "q k v"), q, q, q, q) < 24_000 * length


def two_layers(q, k, v):
    y = attention(q, k, v, causal=True)
    return np.square(typed(y, y, y)).mean()


def test_so_does_the_gradient_that_is_written_to_arguments():
    q = lw.spec((HEADS, 16_384, SIZE), np.float32)
    assert scratch_bytes(lw.vjp(attention, "q k v"), q, q, q, q, out=(q, q, q)) < 24_000 * 16_384


def test_so_does_the_gradient_of_an_earlier_layer():
    q = lw.spec((HEADS, 16_384, SIZE), np.float32)
    assert scratch_bytes(lw.value_and_grad(two_layers, "q k v"), q, q, q) < 2 * 32_000 * 16_384


def test_heads_that_lie_side_by_side_in_memory_are_taken_one_at_a_time():
    shape = HEADS, 1000, SIZE
    apart, beside = (lw.spec(shape, np.float32, strides=steps) for steps in (None, (4 * SIZE, 4 * SIZE * HEADS, 4)))
    sizes = [scratch_bytes(attention, q, q, q, out=q) for q in (apart, beside)]
    assert sizes[0] == sizes[1]


@pytest.mark.heavy
def test_scores_that_are_computed_again_give_pytorchs_gradients():
    torch = pytest.importorskip("torch")
    arrays, kernel = [sample(2, 2200, 8, seed=seed) for seed in range(3)], lw.grad(two_layers, "q k v")
    assert kernel.compile(*arrays).ir(after="recompute-stages").count("math.exp") == 3
    tensors = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in arrays]
    y = torch.nn.functional.scaled_dot_product_attention(*(each[None] for each in tensors), is_causal=True)
    loss = torch.nn.functional.scaled_dot_product_attention(y, y, y, scale=1 / 8).square().mean()
    for found, expected in zip(kernel(*arrays), torch.autograd.grad(loss, tensors)):
        np.testing.assert_allclose(found, expected, atol=1e-4 * float(expected.abs().max()))


@pytest.mark.parametrize("kernel", SPELLINGS[1:], ids=lambda kernel: kernel.__name__)
def test_each_spelling_is_right_in_strips(kernel):
    q, k, v = (sample(3, 333, SIZE, seed=seed) for seed in range(3))
    scores = np.exp(q.astype(np.float64) @ k.mT / 8)
    np.testing.assert_allclose(kernel(q, k, v), scores / scores.sum(-1, keepdims=True) @ v, atol=1e-5)


def four_stages(image):
    rows = (image[:, :-2] + image[:, 1:-1] + image[:, 2:]) / 3
    smooth = (rows[:-2] + rows[1:-1] + rows[2:]) / 3
    edges = np.sqrt(np.square(smooth[2:, 1:-1] - smooth[:-2, 1:-1]) + np.square(smooth[1:-1, 2:] - smooth[1:-1, :-2]))
    return np.maximum(np.maximum(edges[:-2], edges[2:]), edges[1:-1]) - edges[1:-1]


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_stencil_of_four_stages_keeps_no_whole_image(dynamic):
    image, kernel = sample(1003, 1101), lw.kernel(four_stages).options(dynamic=dynamic)
    compiled, expected = kernel.compile(image), four_stages(image)
    rows = re.findall(r"lw.alloc .* float32\[(\w+), ", compiled.ir(after="place"))
    assert len(rows) == compiled.ir(after="place").count("lw.alloc") > 0
    assert max(map(int, rows)) < 40
    for threads in (1, 3):
        np.testing.assert_array_equal(kernel.options(threads=threads)(image), expected)


def test_a_printed_placement_gives_the_same_code():
    image, kernel = lw.spec((1003, 1101), np.float32), lw.kernel(four_stages).options(target="haswell")
    compiled = kernel.compile(image)
    assert compiled.schedule[0].kind == "compute_at"
    assert kernel.options(schedule=eval(repr(compiled.schedule))).compile(image).asm() == compiled.asm()


def test_every_stage_of_a_placed_kernel_runs_in_the_interpreter():
    steps = [compute_at("rows", "i", 4, 2), compute_at("smooth", "i"), compute_at("edges", "i")]
    image, kernel = sample(25, 40), lw.kernel(four_stages).options(schedule=steps)
    for text in stage_texts(kernel, image).values():
        np.testing.assert_array_equal(interpret(text, kernel, image), four_stages(image))


def test_an_output_may_be_the_input():
    def smooth(x):
        roots = np.pad(np.sqrt(np.abs(x)), ((1, 1), (0, 0)))
        return roots[:-2] + roots[2:]

    x = sample(700, 700)
    expected, kernel = smooth(x), lw.kernel(smooth)
    assert kernel.compile(x, out=np.empty_like(x)).schedule[0].kind == "compute_at"
    np.testing.assert_array_equal(kernel(x, out=x), expected)


def test_a_padded_operand_is_a_stage():
    x, w = sample(2, 3, 20, 20), sample(16, 3, 3, 3)
    kernel = conv2d.options(schedule=[compute_at("x_padded", "h", 4)])
    np.testing.assert_allclose(kernel(x, w, padding=1), conv2d(x, w, padding=1), atol=1e-5)
    assert 'lw.alloc "x_padded" float32[1, 3, 6, 22]' in kernel.compile(x, w, padding=1).ir(after="place")


def test_a_contraction_in_a_reduction_gets_a_tile_and_stays_small():
    nearest = lw.kernel(lambda a, b: (a @ b.T).max(axis=1))
    a, b = sample(300, 40), sample(500, 40, seed=1)
    assert store("product0") in nearest.compile(a, b).schedule
    np.testing.assert_allclose(nearest(a, b), (a @ b.T).max(axis=1), atol=1e-4)
    many = lw.spec((100_000, 40), np.float32)
    assert scratch_bytes(nearest, many, many) < 100_000 * 2000


def test_a_factor_of_several_arrays_is_computed_once():
    centred = lw.kernel(lambda x, mean, w: (x - mean) @ w)
    x, mean, w = sample(50, 40), sample(40), sample(40, 70)
    assert store("factor0") in centred.compile(x, mean, w).schedule
    np.testing.assert_allclose(centred(x, mean, w), (x - mean) @ w, atol=1e-4)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("dtype", "instruction"), [("bfloat16", "vdpbf16ps"), ("int8", "vpdpbusd")])
def test_a_rounded_factor_is_stored_narrow_and_reaches_the_dot_product(target, dtype, instruction, dynamic, rng):
    kernel = lw.kernel(lambda x, w: (x * 3).astype(dtype) @ w).options(dynamic=dynamic)
    x, w = rng.integers(-9, 9, (37, 67)).astype(np.float32), rng.integers(-9, 9, (67, 90)).astype(dtype)
    assert instruction in kernel.options(target="znver4").compile(x, w).asm()
    expected = ((x * 3) @ w.astype(np.float32)).astype("int32" if dtype == "int8" else np.float32)
    result = kernel.options(target=target)(x, w)
    np.testing.assert_array_equal(result, expected.astype(result.dtype))


def test_sibling_contractions_share_a_factor_only_if_it_is_the_same():
    def gated(x, mean, other, w, v):
        return ((x - mean) @ w) * ((x - mean) @ v) + (x - other) @ v + (mean - x) @ w

    arguments = sample(50, 40), sample(40), sample(40, seed=1), sample(40, 70), sample(40, 70, seed=1)
    assert sum(step.kind == "store" for step in lw.kernel(gated).compile(*arguments).schedule) == 3
    np.testing.assert_allclose(lw.kernel(gated)(*arguments), gated(*arguments), atol=1e-3)


def test_a_stage_that_is_also_looked_up_is_kept_once():
    def loss(x, w, labels):
        logits = x @ w.T
        return np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(x)), labels]

    x, w, labels = sample(60, 8), sample(500, 8, seed=1), np.arange(60) * 7
    assert scratch_bytes(lw.kernel(loss), x, w, labels) < 1.5 * 60 * 500 * 4
    np.testing.assert_allclose(lw.kernel(loss)(x, w, labels), loss(x, w, labels), atol=1e-4)
    x, w, labels = lw.spec((50_000, 64), np.float32), lw.spec((30_000, 64), np.float32), lw.spec((50_000,), np.int64)
    assert scratch_bytes(lw.kernel(loss), x, w, labels) < 2**26


@pytest.mark.parametrize("spelling", ["ki,kj->ij", "ik,jk->ij", "bki,bkj->bij", "ik,ki->"])
def test_a_long_sum_is_packed_in_strips(spelling):
    sizes = {"b": 3, "i": 33, "j": 50, "k": 5003}
    a, b = (sample(*map(sizes.get, term), seed=seed) for seed, term in enumerate(spelling.partition("-")[0].split(",")))
    kernel = lw.kernel(lambda a, b: np.einsum(spelling, a, b))
    schedule = kernel.compile(a, b).schedule
    assert (schedule[0].kind == "compute_at") == (spelling != "ik,ki->")
    assert scratch_bytes(kernel, a, b) < a.nbytes / 2
    np.testing.assert_allclose(kernel(a, b), np.einsum(spelling, a, b, dtype=np.float64), atol=2e-3)
    np.testing.assert_array_equal(kernel.options(schedule=schedule, threads=3)(a, b), kernel(a, b))


def test_a_cheap_stage_that_fits_no_strips_is_inlined():
    def symmetric(a, b):
        table = np.minimum(a[:, None] * b + a[:, None], 3) * 2 + np.maximum(a[:, None], b) - 1
        return table + table.T

    a, b = sample(2000), sample(2000, seed=1)
    compiled = lw.kernel(symmetric).compile(a, b)
    assert inline("table") in compiled.schedule
    np.testing.assert_array_equal(compiled(a, b), symmetric(a, b))


def overwrites_its_input(x):
    roots = np.sqrt(x)
    x[1:] = roots[:-1] + roots[1:]


def normalized(x):
    e = np.exp(x)
    return e[1:] / (e[1:] + e[:-1]).sum()


@pytest.mark.parametrize(
    ("function", "steps", "message"),
    [
        (overwrites_its_input, [compute_at("roots", "i")], "'x' after another has overwritten it; .* are none"),
        (normalized, [compute_at("e", "i")], "before all its terms are made; .* are 'i#3', 'j#3'"),
        (normalized, [inline("e")], "last bits could differ between its uses; the stages that can be inlined"),
        (overwrites_its_input, [inline("roots")], "'x' would be read after it is overwritten"),
        (four_stages, [compute_at("edge", "i")], r"no stage 'edge' \(did you mean 'edges'\?\)"),
        (four_stages, [compute_at("edges", "z")], "there is no axis 'z'"),
        (four_stages, [compute_at("edges", "i", 2), compute_at("smooth", "i", 4)], "cuts 'i' into other sizes"),
        (four_stages, [compute_at("edges", "i"), compute_at("edges", "j")], "already places 'edges'"),
        (four_stages, [store("product0")], "the values that can be stored are none"),
    ],
)
def test_a_refusal_gives_the_reason_and_the_choices(function, steps, message):
    with pytest.raises(lw.Error, match=message):
        lw.kernel(function).options(schedule=steps).compile(np.ones((40, 3000), np.float32))


def test_sizes_are_checked():
    with pytest.raises(lw.Error, match="which it divides"):
        compute_at("t", "i", 10, 4)


def test_explain_names_the_stages_as_the_user_did():
    text = lw.kernel(four_stages).options(target="haswell").compile(lw.spec((1003, 1101), np.float32)).explain()
    assert re.search(r"rows, smooth and edges: computed for \d+ of `i` at a time", text)
    whole = lw.kernel(normalized).options(target="haswell").compile(lw.spec((2000, 2000), np.float32)).explain()
    assert "MB) is kept whole" in whole


def test_tune_tries_other_placements():
    from lanewise.tuning.placements import other_placements

    build = lw.kernel(four_stages).options(target="haswell").compile(lw.spec((1003, 1101), np.float32)).build
    others = list(other_placements(build.module("pad-operands"), [compute_at("edges", "i", 64, 4)]))
    assert [compute_at("edges", "i", 64, 8)] in others
    assert [compute_at("edges", "i", 64, 4), compute_at("smooth", "i", 64, 4)] in others
    assert [compute_at("edges", "i", 64, 4), inline("rows")] in others


def test_a_saved_schedule_may_name_scratch_by_its_number():
    def chain(a, b):
        hidden = np.tanh(b)
        return a @ hidden

    a, b = sample(20, 30), sample(30, 40)
    kernel = lw.kernel(chain).options(schedule=[lw.schedule.vectorize("j", 4), lw.schedule.pack("scratch0", "k")])
    assert "hidden_packed" in kernel.compile(a, b).ir(after="pack")
    np.testing.assert_allclose(kernel(a, b), chain(a, b), atol=1e-4)


def test_a_saved_schedule_for_a_decoded_copy_still_runs(caplog):
    """Release 0.1.0 kept the decoded weights in scratch."""

    def decoded(x, w, scale, zero):
        return x @ ((w.astype(np.float32) - zero[:, None]) * scale[:, None] * 0.5 + 0.25 - scale[:, None]).T

    x, w, scale, zero = sample(4, 32), (sample(24, 32) * 20).astype(np.int8), sample(24), sample(24, seed=1)
    kernel = lw.kernel(decoded).options(schedule=[lw.schedule.vectorize("j", 4), lw.schedule.pack("scratch0", "k")])
    given = kernel(x, *map(lw.constant, (w, scale, zero)))
    np.testing.assert_allclose(given, decoded(x, w, scale, zero), rtol=1e-4, atol=1e-3)
    assert "The automatic schedule takes its place" in caplog.text
