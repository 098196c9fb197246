"""`lanewise opt`, and the round trips of every primitive through text."""

from pathlib import Path

import pytest

import lanewise as lw
from lanewise.cli.arguments import parse_arguments
from lanewise.ir.text import to_text

ACTIVATIONS = "elu gelu gelu_tanh hardsigmoid hardswish mish relu silu softplus"
CALLS = dict.fromkeys(ACTIVATIONS.split(), "f32[21]") | {
    "avg_pool2d": "f32[1,5,4,4]:nhwc size=2",
    "conv2d": "f32[1,3,3,3]:nhwc f32[5,3,2,2]:const f32[5] padding=1",
    "copy": "f32[1,5,2,2] bf16[1,5,2,2]:nChw16c",
    "dequantize": "u8[21] 0.5 3",
    "layer_norm": "f32[2,21] f32[21] f32[21]",
    "linear": "f32[2,10] bf16[21,10]:const f32[21]",
    "log_softmax": "f32[2,21]",
    "lrn": "f32[1,20,1,2]:nChw16c",
    "lrn_backward": "f32[1,9,1,2]:nhwc f32[1,9,1,2]:nhwc size=3",
    "lrn_training": "f16[1,9,1,2]:nhwc size=3",
    "lstm_peephole_grad": "f32[2,9] f32[2,9] bf16[2,4,9] f32[3,9]",
    "matmul": "bf16[3,10] bf16[10,21]:const",
    "max_pool2d": "f32[1,5,3,3]:nhwc size=2 padding=1",
    "peephole": "f32[1000] f32[1000] f32[1000]",
    "qconv2d": "u8[1,7,2,2]:nhwc i8[21,7,1,1]:const f32[21] 0.1 f32[21] 3 50.0 dtype=u8",
    "quantize": "f32[21] 0.5 3",
    "quantize_weights": "f32[3,16] dtype=i4 group_size=8",
    "quantized_linear": "f32[2,16] i4[21,16]:const f32[21,2]:const quantize_activations=True",
    "reduce": "f32[300,400] op=norm_lp_sum",
    "rms_norm": "f32[2,21] f32[21]",
    "softmax": "f32[2,21]",
}
HEAVY_CALLS = {
    "adaptive_avg_pool2d": "f32[1,5,5,7]:nhwc size=2",
    "attention": "f32[2,3,4] f32[1,9,4] f32[1,9,4] causal=True",
    "batch_norm": "f32[2,5,3,3] f32[5] f32[5] f32[5] f32[5]",
    "batch_norm_training": "f32[2,5,3,3]:nhwc f32[5] f32[5]",
    "channel_shuffle": "f32[1,6,2,3]:nhwc groups=2",
    "conv1d": "f32[1,3,9] f32[5,3,2]:const padding=1",
    "conv3d": "f32[1,2,3,3,3] f32[5,2,2,2,2]:const",
    "conv_transpose2d": "f32[1,3,3,3]:nhwc f32[3,5,2,2]:const stride=2",
    "cross_entropy": "f32[3,9] i64[3]",
    "embedding": "i32[3] f32[5,9]",
    "group_norm": "f32[2,6,2,3]:nhwc f32[6] f32[6] groups=2",
    "gru": "f32[2,1,3] f32[1,4] f32[12,3] f32[12,4] f32[12] f32[12]",
    "interpolate": "f32[1,5,2,3]:nhwc size=4 mode=bilinear",
    "lstm": "f32[2,1,3] f32[1,4] f32[1,4] f32[16,3] f32[16,4] f32[16]",
    "prelu": "f32[1,5,2,3] f32[5]",
    "rnn": "f32[2,1,3] f32[1,4] f32[4,3] f32[4,4] f32[4]",
    "rope": "f32[2,3,8] f32[3,4] f32[3,4]",
}
each_primitive = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.heavy] * (name in HEAVY_CALLS)) for name in lw.primitives.__all__]
)


def compile_primitive(name, **options):
    args, kwargs = parse_arguments((CALLS | HEAVY_CALLS)[name].split(), real=False)
    return getattr(lw.primitives, name).options(**options).compile(*args, **kwargs)


def assert_each_stage_leads_to_the_next(cli, compiled):
    texts = [compiled.ir()]
    compiled.build.module(compiled.stages[-1], lambda stage, module: texts.append(to_text(module)))
    for stage, before, after in zip(compiled.stages, texts, texts[1:]):
        assert cli(f"opt -t {compiled.target.name} -p {stage}", before) == (0, after, ""), stage
    assert cli("opt", texts[-1]) == (0, texts[-1], "")


@each_primitive
def test_every_stage_goes_back_through_opt(cli, name):
    assert_each_stage_leads_to_the_next(cli, compile_primitive(name, target="cascadelake"))


@pytest.mark.parametrize("target", ["sse4.1", "opencl"])
def test_so_do_dynamic_extents_on_other_targets(cli, target):
    assert_each_stage_leads_to_the_next(cli, compile_primitive("rms_norm", target=target, dynamic=True))


@each_primitive
def test_a_pasted_schedule_gives_the_same_assembly(name):
    compiled = compile_primitive(name, target="cascadelake")
    pasted = eval(repr(compiled.schedule), {"lw": lw})
    assert compile_primitive(name, target="cascadelake", schedule=pasted).asm() == compiled.asm()


def test_a_schedule_goes_through_a_file(cli):
    call = "matmul f32[30,40] f32[40,50] -t avx2"
    Path("steps.py").write_text(cli(f"show {call} --schedule").out)
    assert cli(f"show {call} --asm --use-schedule steps.py") == cli(f"show {call} --asm")
    Path("steps.py").write_text("[lw.schedule.vectorize('i', 4)]")
    chosen = cli(f"show {call} --after schedule --use-schedule steps.py").out
    assert "lanes = 4" in chosen
    assert cli("opt -t avx2 --until schedule --use-schedule steps.py", cli(f"show {call} --ir").out).out == chosen


def test_the_pipeline_goes_on_from_the_stage_and_target_of_the_ir(cli):
    compiled = compile_primitive("softmax", target="avx2")
    Path("k.ir").write_text(compiled.ir("block"))
    assert cli("opt k.ir --until vectorize").out == compiled.ir("vectorize")
    assert (
        cli("opt - --until vectorize --print-between-passes", compiled.ir("block")).out.count("// after mask-tails")
        == 1
    )
    assert 'loc("k.ir":' in cli("opt k.ir --print-debuginfo").out
    assert cli("opt k.ir --all -o k.ir") == (0, "", "")
    assert Path("k.ir").read_text() == compiled.ir(compiled.stages[-1])


@pytest.mark.parametrize(
    ("options", "stage", "message"),
    [
        ("-p fuse,vectorise", None, "did you mean 'vectorize'"),
        ("--until masktails", None, "did you mean 'mask-tails'"),
        ("-p 'fuse,,'", None, "--passes, column"),
        ("-p 'fuse{'", None, "--passes, column"),
        ("-p 'fuse{depth=2}'", None, "depth"),
        ("--until fuse", "block", "comes after 'fuse'"),
        ("--all -t cuda", "block", "has no stage 'block'"),
        ("-p fuse --use-schedule steps.py", None, "needs `schedule`"),
        ("-p fuse -t pentium", None, "unknown target"),
        ("missing.mlir", None, "missing.mlir: No such file"),
        ("--frontend x", None, "lanewise opt --help"),
    ],
)
def test_bad_options_get_one_message(cli, options, stage, message):
    done = cli(f"opt {options}", compile_primitive("softmax").ir(stage))
    assert done.status in (1, 2) and not done.out
    assert message in done.err and done.err.count("\n") == 1


@pytest.mark.parametrize("text", ["", "hello", 'lw.kernel "k" version 1 {\n  lw.write %1, %y[0] : f32\n}'])
def test_malformed_ir_is_pointed_at_and_nothing_is_written(cli, text):
    Path("kept").write_text("mine")
    done = cli("opt --all -o kept", text)
    assert done.status == 1 and done.err.startswith(f"lanewise: stdin:{1 + (len(text) > 9)}:")
    assert Path("kept").read_text() == "mine"


@pytest.mark.parametrize("stage", [None, "vectorize"])
def test_a_pass_out_of_its_order_works_or_says_so(cli, stage):
    from lanewise.passes.pipeline import by_name

    text = compile_primitive("softmax").ir(stage)
    for name in by_name():
        done = cli(f"opt -p {name}", text)
        assert done.status == 0 or f"{name} fails on this IR" in done.err
