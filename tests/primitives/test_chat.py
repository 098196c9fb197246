"""The chat example against `transformers`: a tiny random model, and in the heavy set the published one."""

import io
import json
import re
import shutil
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw

pytest.importorskip("examples.chat", reason="needs the chat extra")

import tokenizers

from examples.chat import __main__ as chat
from examples.chat import kernels, perplexity, weights
from examples.chat.model import CHUNK, Model

CONTEXT, VOCABULARY = CHUNK + 45, 258
TOKENS = np.random.default_rng(0).integers(0, VOCABULARY, CONTEXT).tolist()


@pytest.fixture(scope="module")
def transformers():
    pytest.importorskip("torch").set_num_threads(1)
    return pytest.importorskip("transformers")


def their_logits(network, tokens):
    import torch

    with torch.inference_mode():
        return network(torch.tensor([tokens])).logits[0].numpy()


def their_greedy_tokens(network, prompt, count):
    import torch

    return network.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=count)[0, len(prompt) :].tolist()


@pytest.fixture(scope="module")
def theirs(transformers):
    """It has grouped heads, a head of its own, and norms whose scales matter."""
    import torch

    sizes = {"hidden_size": 96, "intermediate_size": 160, "num_hidden_layers": 3, "vocab_size": VOCABULARY}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 40}
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**sizes, **heads, initializer_range=0.08, eos_token_id=None)
    network = transformers.LlamaForCausalLM(config).eval()
    for parameter in network.parameters():
        if parameter.ndim == 1:
            torch.nn.init.uniform_(parameter, 0.5, 1.5)
    return network


@pytest.fixture(scope="module")
def folder(theirs, tmp_path_factory):
    """The tiny model in several files, with a token for each byte."""
    folder = tmp_path_factory.mktemp("tiny")
    theirs.save_pretrained(folder, max_shard_size="500KB")
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({letter: n for n, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens([chat.START, chat.END])
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="module")
def expected(theirs):
    return their_logits(theirs, TOKENS)


@pytest.fixture(scope="module")
def model(folder):
    return Model(folder, context=CONTEXT)


def in_pieces(model, ends):
    """The logits after each piece of TOKENS, and the positions that they belong to."""
    logits = [model(TOKENS[start:end], start) for start, end in zip([0, *ends], ends)]
    return np.array(logits), np.array(ends) - 1


@pytest.mark.parametrize("ends", [[1, 2, 4, 7, 40, 41, 170, CONTEXT - 1, CONTEXT], [CHUNK + 1, CONTEXT], [CONTEXT]])
def test_every_length_and_position_matches_with_no_compile_and_no_call_through_python(model, expected, ends):
    before = lw.cache_info()
    logits, positions = in_pieces(model, ends)
    assert lw.cache_info() == before
    np.testing.assert_allclose(logits, expected[positions], rtol=0, atol=1e-4)


def test_the_layers_share_their_compiles(model):
    layer, (keys, values) = model.layers[0], model.cache[0]
    another = layer._replace(down=weights.matrix(np.asarray(layer.down.w), "float32"))
    before = lw.cache_info().traces
    model.one(np.ones((1, 96), np.float32), another, keys, values, *model.angles, 0, eps=model.eps)
    assert lw.cache_info().traces == before


def test_greedy_tokens_match(model, theirs):
    assert list(islice(model.generate(TOKENS[:9], 0), 20)) == their_greedy_tokens(theirs, TOKENS[:9], 20)


@pytest.mark.heavy
@pytest.mark.parametrize("form, error", [("bfloat16", 0.02), ("int8", 0.06), ("int4", 0.5)])
def test_narrow_weights_stay_close(folder, expected, form, error):
    model = Model(folder, form, CONTEXT)
    before = lw.cache_info()
    logits, positions = in_pieces(model, [1, 2, 30, 31, CONTEXT])
    assert lw.cache_info() == before
    assert error / 10 < (logits - expected[positions]).std() / expected.std() < error


@pytest.mark.parametrize("form", ["float32", pytest.param("int4", marks=pytest.mark.heavy)])
def test_a_prompt_packs_no_weight_on_each_call(form):
    """At the published model's sizes, where stages are placed in strips."""

    def matrix(rows, columns):
        scales = lw.constant(lw.spec((rows, columns // weights.GROUP), np.float16)) if form == "int4" else None
        return kernels.Matrix(lw.constant(lw.spec((rows, columns), weights.FORMATS[form])), scales)

    norm, cache, angles, x = (lw.spec(shape, np.float32) for shape in [(576,), (3, 4096, 64), (4096, 32), (CHUNK, 576)])
    mlp = matrix(1536, 576), matrix(1536, 576), matrix(576, 1536)
    layer = kernels.Layer(norm, matrix(960, 576), matrix(576, 576), norm, *mlp)
    compiled = kernels.transform.options(dynamic="token").compile(x, layer, cache, cache, angles, angles, 0, eps=1e-5)
    packed = re.findall(r'lw.alloc "layer\.\w+\.w_packed.*', compiled.ir("precompute"))
    assert [line.endswith("constant") for line in packed] == [True] * 5


@pytest.mark.parametrize("count, position", [(1, CONTEXT), (1, -1), (3, CONTEXT - 2), (3, -3), (1, 2**40)])
def test_a_position_outside_the_cache_is_refused_before_any_write(model, count, position):
    cache = np.array(model.cache)
    with pytest.raises(lw.Error, match=f"position .* the cache, which holds {CONTEXT}"):
        model(TOKENS[:count], position)
    np.testing.assert_array_equal(model.cache, cache)


def test_more_tokens_than_the_cache_holds_are_refused_alike(model):
    x = model.embed(np.array(TOKENS[:9]), model.table)
    keys, values = (each[:, :8] for each in model.cache[0])
    with pytest.raises(lw.Error, match=r"position .* the cache, which holds 8"):
        model.many(x, model.layers[0], keys, values, *model.angles, 0, eps=model.eps)


def test_sampling_follows_the_softmax_of_the_top_k(rng):
    logits, top = np.zeros(VOCABULARY, np.float32), [200, 3, 257]
    logits[top] = 2, 1.5, 1
    draws = [kernels.sample(logits, 0.5, noise) for noise in rng.gumbel(size=(4000, 3))]
    counts, odds = np.bincount(draws, minlength=VOCABULARY)[top], np.exp(logits[top] / 0.5)
    assert counts.sum() == 4000
    np.testing.assert_allclose(counts / 4000, odds / odds.sum(), atol=0.03)


def test_a_later_turn_sees_the_earlier_ones(model, folder):
    conversation = chat.Conversation(model, weights.load_tokenizer(folder))
    list(islice(conversation.reply("Hello"), 5))
    second = list(islice(conversation.reply("Again"), 5))
    prompt = conversation.tokens[: -len(second)]
    assert conversation.tokenizer.decode(prompt, skip_special_tokens=False).count(chat.END) == 4
    assert list(islice(model.generate(prompt, 0), 5)) == second


def test_perplexity_matches(model, expected):
    likelihoods = expected[np.arange(CHUNK), TOKENS[1 : CHUNK + 1]] - np.log(np.exp(expected[:CHUNK]).sum(1))
    assert perplexity.perplexity(model, TOKENS[: CHUNK + 1]) == pytest.approx(np.exp(-likelihoods.mean()), rel=1e-4)


@pytest.fixture
def command(folder, monkeypatch):
    def run(*arguments, typed=""):
        options = ["--model", folder, "--weights", "float32", "--context", CONTEXT, *arguments]
        monkeypatch.setattr(sys, "argv", ["chat", *map(str, options)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        chat.main()

    return run


def test_the_command_answers_each_line_and_gives_its_rates(command, capsys):
    command("--max-tokens", 4, "--seed", 0, typed="Hello\n\nAgain\n")
    printed = capsys.readouterr()
    assert printed.out.strip()
    assert "Compiling" in printed.err
    assert printed.err.count("a second, and wrote 4 at") == 2


def test_the_command_stops_at_a_full_cache(command):
    with pytest.raises(SystemExit, match=r"(?s)position .*--context"):
        command("x" * CONTEXT)


@pytest.mark.parametrize(
    "name, change, message",
    [
        ("config.json", {"model_type": "gpt2"}, "model_type is 'gpt2'"),
        ("config.json", {"rope_parameters": {"rope_type": "yarn"}}, "rope_type is 'yarn'"),
        ("config.json", {"num_hidden_layers": 4}, "holds model.layers.3"),
        ("tokenizer.json", {"model": None}, "chat: "),
    ],
)
def test_the_command_refuses_a_model_that_it_cannot_run(command, folder, tmp_path, name, change, message):
    path = shutil.copytree(folder, tmp_path / "model") / name
    path.write_text(json.dumps(json.loads(path.read_text(encoding="utf-8")) | change))
    with pytest.raises(SystemExit, match=message):
        command("Hello", "--model", path.parent)


@pytest.mark.parametrize("name, message", [("config.json", "lacks hidden_size"), ("model.safetensors", "is damaged")])
def test_the_command_names_a_damaged_file(command, folder, tmp_path, name, message):
    path = shutil.copytree(folder, tmp_path / "model") / name
    path.write_text("{}")
    with pytest.raises(SystemExit, match=message):
        command("Hello", "--model", path.parent)


@pytest.fixture(scope="module")
def published():
    try:
        return weights.download()
    except OSError as error:
        pytest.skip(f"{weights.MODEL} cannot be downloaded: {error}")


@pytest.mark.heavy
def test_the_published_model_gives_the_same_logits_and_greedy_text(transformers, published):
    theirs = transformers.AutoModelForCausalLM.from_pretrained(weights.MODEL, dtype="float32")
    turns = [{"role": "user", "content": "Why is the sky blue?"}]
    prompt = transformers.AutoTokenizer.from_pretrained(weights.MODEL).apply_chat_template(
        turns, add_generation_prompt=True, return_dict=False
    )
    model = Model(published)
    conversation = chat.Conversation(model, weights.load_tokenizer(published))
    reply = list(islice(conversation.reply(turns[0]["content"]), 32))
    assert conversation.tokens == prompt + their_greedy_tokens(theirs, prompt, 32)

    tokens = prompt + reply + conversation.encode(perplexity.TEXT.read_text(encoding="utf-8"))[:CHUNK]
    expected, ends = their_logits(theirs, tokens), [1, 2, 20, 21, 22, len(tokens) - 1, len(tokens)]
    for start, end in zip([0, *ends], ends):
        np.testing.assert_allclose(model(tokens[start:end], start), expected[end - 1], rtol=0, atol=1e-3)


@pytest.mark.heavy
def test_the_command_answers_in_int4_without_pytorch(published):
    script = "import sys; sys.modules['torch'] = None; from examples.chat.__main__ import main; main()"
    options = ["What is the capital of France?", "--weights", "int4", "--temperature", "0", "--max-tokens", "12"]
    root = Path(chat.__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", script, *options], cwd=root, capture_output=True, text=True)
    assert "Paris" in done.stdout, done.stderr


@pytest.mark.heavy
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_a_weight_is_held_once(published):
    from benchmarks.problems.decoder import footprint

    used = footprint("bfloat16")
    assert used["peak"] <= used["allowed"]
