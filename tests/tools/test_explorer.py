"""Drives the page in headless Chromium."""

import linecache
import shutil

import numpy as np
import pytest

import lanewise as lw
from lanewise.primitives import lrn, qconv2d
from lanewise.schedule import unroll, vectorize

MARKUP = "</script><img src=x onerror=\"document.title='ran'\"><!-- $title &amp;"


@lw.kernel
def shifted_root(x, y):
    i, j = x.axes("i j")
    root = np.sqrt(x[i, j])
    total = root + y[i, j]
    return lw.array(total, i, j)


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("there is no Chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a kernel's page. The test fails if a script does, or if the page asks for anything but itself."""
    page, problems, path = browser.new_page(viewport={"width": 1400, "height": 800}), [], tmp_path / "page.html"
    page.on("pageerror", problems.append)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.url != path.as_uri() and problems.append(request.url))

    def open_page(compiled, in_notebook=False):
        if in_notebook:
            path.write_text(f'<meta charset="utf-8">{compiled._repr_html_()}', encoding="utf-8")
        else:
            compiled.save_html(path)
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert problems == []


@pytest.fixture(scope="module")
def compiled():
    x = lw.spec((9, 1000), np.float32, strides=(4096, 4))
    steps = [vectorize("j", 16), unroll("j", 4), unroll("i", 2)]
    return shifted_root.options(target="avx512", schedule=steps).compile(x, x)


def texts(page, selector):
    return [text.strip() for text in page.locator(selector).all_text_contents()]


def choose(page, text):
    page.locator(".source[role=button]", has_text=text).first.click()


def test_a_source_line_highlights_what_it_became(visit, compiled):
    page = visit(compiled)
    choose(page, "np.sqrt")
    chosen = texts(page, "#code .chosen")
    assert sum(text.startswith("vsqrtps") for text in chosen) == compiled.asm().count("vsqrtps")
    assert not any(text.startswith("vaddps") for text in chosen)
    assert page.inner_text("#matches") == f"{len(chosen)} instructions"
    page.click("#next")
    for tab, wanted, other in [("llvm", "llvm.sqrt", "fadd"), ("ir", "math.sqrt", "arith.addf")]:
        page.click(f"#tab-{tab}")
        chosen = " ".join(texts(page, "#code .chosen"))
        assert wanted in chosen and other not in chosen
    choose(page, "np.sqrt")
    assert not texts(page, ".chosen")


def test_an_instruction_leads_back_to_its_line(visit, compiled):
    page = visit(compiled)
    page.click("#tab-assembly")
    page.locator("#code .row", has_text="vaddps").first.click()
    assert texts(page, ".source.chosen .text") == ["total = root + y[i, j]"]


def test_each_stage_shows_its_ir_and_what_changed(visit, compiled):
    page = visit(compiled)
    page.click("#tab-ir")
    assert texts(page, "#stages .name") == ["traced", *compiled.stages]
    page.click("[data-stage=vectorize]")
    assert any("math.sqrt" in text and "vector<16xf32>" in text for text in texts(page, ".row.added"))
    assert any("lw.tile" in text for text in texts(page, ".row.removed"))
    assert not any("lw.argument" in text for text in texts(page, ".row.added, .row.removed"))
    page.uncheck("#changes")
    for stage in ("schedule", "mask-tails", compiled.stages[-1]):
        page.click(f"[data-stage={stage}]")
        assert texts(page, "#code .row")[1:] == [line.strip() for line in compiled.ir(stage).splitlines()[1:]]


def test_the_hot_loop_is_marked_and_in_sight(visit, compiled):
    page = visit(compiled)
    page.click("#tab-assembly")
    hot = texts(page, ".row.hot")
    assert sum(text.startswith("vsqrtps zmm") for text in hot) == 8
    assert hot[-1].startswith("j") and hot[0].rstrip(":") in hot[-1] and not any("{k" in text for text in hot)
    page.evaluate("document.getElementById('code').scrollTop = 1e6")
    page.click("#hot")
    assert 0 < page.locator(".banner").bounding_box()["y"] < 800
    page.click("#tab-ir")
    page.click(f"[data-stage={compiled.stages[-1]}]")
    assert texts(page, ".row.hot:not(.removed)")[0].startswith("lw.for %j = 0 to 15")


def test_the_tiling_is_drawn_with_its_masked_tail(visit, compiled):
    page = visit(compiled)
    assert {"0–63", "960–999", "0–1", "8"} <= set(texts(page, ".tiling text"))
    vector = float(page.locator(".tiling .whole .live").first.get_attribute("width"))
    assert float(page.locator(".tiling .tail .masked").first.get_attribute("width")) == pytest.approx(
        vector / 2, abs=0.1
    )
    assert page.locator(".tiling .whole").first.locator(".live").count() == 8
    assert page.locator(".tiling .whole .masked").count() == 0


def test_lrn_and_the_int8_convolution(visit):
    page = visit(lrn.options(target="cascadelake").compile(lw.spec((1, 90, 9, 9), np.float32, layout="nChw16c")))
    assert page.locator(".tiling .masked").count()
    choose(page, "x.padded(0)")
    assert any(text.startswith("valign") for text in texts(page, "#code .chosen"))

    x, w = lw.spec((1, 64, 8, 8), np.uint8, strides=(4096, 1, 512, 64)), lw.spec((93, 64, 1, 1), np.int8)
    page = visit(qconv2d.options(target="cascadelake").compile(x, lw.constant(w), src_zero_point=3))
    assert "vpdpbusd" in page.inner_text("#overview")
    assert page.locator(".source", has_text="products.sum").bounding_box()["y"] < 800
    page.locator(".fold").first.click()
    assert page.locator(".source", has_text="dst_zero_point: Scalar = 0").is_visible()
    page.click("#tab-ir")
    page.click("[data-stage=select-dots]")
    assert any("dot.u8s8" in text for text in texts(page, ".row.hot.added"))


@pytest.mark.parametrize("in_notebook", [False, True])
def test_names_and_source_stay_text(visit, in_notebook, monkeypatch):
    file = "<b>cell</b> <img src=x>"
    source = f"def f(x):\n    (i,) = x.axes(NAME)\n    return lw.array(x[i] + 1, i)  # {MARKUP}\n"
    monkeypatch.setitem(linecache.cache, file, (len(source), None, source.splitlines(keepends=True), file))
    namespace = {"lw": lw, "NAME": "é"}
    exec(compile(source, file, "exec"), namespace)
    namespace["f"].__name__ = MARKUP
    page = visit(lw.kernel(namespace["f"]).compile(lw.spec([100], np.float32)), in_notebook)
    frame = page.frames[-1]
    assert frame.inner_text("h1").startswith("kernel for")  # Tracing keeps only a name that is an identifier.
    choose(frame, MARKUP)
    frame.click("#tab-ir")
    assert texts(frame, "#code .chosen") and frame.locator("img, b").count() == 0 and frame.title() != "ran"


def test_hand_written_ir_is_its_own_source(visit):
    text = lw.kernel(lambda x: np.sqrt(x)).compile(lw.spec([100], np.float32)).ir()
    text = text.replace("%i <", '%i "<img src=x>" <').replace('argument "x"', 'argument "<b>x"')
    text = text.replace('lw.kernel "kernel"', 'lw.kernel "</title><b>k"')
    page = visit(lw.from_ir("// A comment moves every line.\n" + text, target="avx2"))
    assert page.inner_text("h1").startswith("</title><b>k")
    assert "<img src=x>" in page.inner_text("#overview") and page.locator("img, b").count() == 0
    choose(page, "math.sqrt")
    assert any(text.startswith("vsqrtps") for text in texts(page, "#code .chosen"))


def test_a_gpu_kernel_with_no_source(visit):
    kernel = lw.kernel(eval("lambda x: x.sum(0)")).options(target="cuda")
    page = visit(kernel.compile(lw.spec((100, 100), np.float32)))
    choose(page, "the source is not available")
    assert any("lw.reduce" in text for text in texts(page, "#code .chosen"))
    page.click("#tab-assembly")
    assert ".entry" in page.inner_text("#code")


def test_save_html_takes_only_a_path(compiled):
    with pytest.raises(lw.Error, match="takes a path"):
        compiled.save_html(1)
