"""Real hosts on their way to llama.cpp, and to the next release of `tokenizers`."""

import json
import subprocess
import unicodedata

import pytest
from support import hosts, outside, text
from support.outside import in_llama_cpp

import tokengraft
from tokengraft import CheckError, InputError
from tokengraft.vocab.split_patterns import O200K

SPARED = ("Han", "Arabic", "Cyrillic")


def donor(script, language, tokens):
    corpus = [{"wordfreq": language, "min_frequency": 1e-5}]
    return {"scripts": script, "tokens": tokens, "widen": True, "corpus": corpus}


@pytest.mark.parametrize(
    ("name", "script", "language", "file", "prune"),
    [
        ("qwen3", "Bengali", "bn", "ben", {"tail": 2000}),
        ("llama3_1", "Devanagari", "hi", "hin", {"keep": dict.fromkeys(SPARED, 0.2)}),
    ],
)
def test_widening_that_llama_cpp_runs(tmp_path, name, script, language, file, prune):
    outside.program("llama-tokenize")
    host = outside.host(name)
    keys = {"prune": prune, "donors": [donor(script, language, 2000)]}
    report = tokengraft.adapt({"host": host, "runtimes": "llama.cpp", **keys}, tmp_path / "out")
    assert report.runtimes_checked == ["llama.cpp"]
    gguf = tokengraft.export(report.output, "gguf", tmp_path / "out.gguf").output
    lines = outside.eval_lines(file)
    normalizes = any("llama.cpp does not normalize" in warning for warning in report.warnings)
    assert normalizes == (name == "qwen3")
    if normalizes:
        lines = [unicodedata.normalize("NFC", line) for line in lines]
    (before,), (after,) = (hosts.ids_of(f, ["\n".join(lines)]) for f in (host, report.output))
    assert len(after) < 0.72 * len(before)
    assert in_llama_cpp(gguf, lines) == after
    word = lines[0].split()[2]
    (alone,) = hosts.ids_of(report.output, [word])
    assert len(hosts.ids_of(report.output, [f"({word})"])[0]) <= len(alone) + 3


def test_an_unknown_runtime_is_refused():
    with pytest.raises(InputError, match=r"'onnx' is no runtime.*llama\.cpp"):
        tokengraft.graft("any", languages="pl", runtimes="onnx")


def test_the_check_of_an_export_sees_marks(small_host, tmp_path):
    outside.program("llama-tokenize")
    keys = {"prune": {"tail": 300}, "donors": [donor("Devanagari", "hi", 300) | {"widen": False}]}
    spec = hosts.spec_of(small_host("lookup"))
    spec["pre_tokenizer"]["pretokenizers"][0]["pattern"] = {"Regex": O200K}  # as in gpt-oss
    host = hosts.save(spec, tmp_path / "host")
    output = tokengraft.adapt({"host": host, **keys}, tmp_path / "out").output
    try:
        said = " ".join(tokengraft.export(output, "gguf", tmp_path / "out.gguf").warnings)
    except CheckError as error:
        said = str(error)
    assert "Devanagari" in said


def test_text_that_llama_cpp_would_not_normalize_is_named(recipe, tmp_path):
    outside.program("llama-tokenize")
    decomposed = unicodedata.normalize("NFD", "її їжа")
    held_out = text.write(tmp_path / "held-out.txt", [decomposed, "вона"])
    report = tokengraft.adapt(recipe("lookup", runtimes="llama.cpp", evaluate=[str(held_out)]))
    (warning,) = (each for each in report.warnings if "does not normalize" in each)
    assert "Cyrillic" in warning
    assert "% more ids" in warning


def test_a_special_token_on_mistral():
    result = tokengraft.graft(outside.host("mistral_v1"), special_tokens="<|cite|>", size=32001)
    assert result.tokenizer.token_to_id("<|cite|>") == 32000


def test_a_phrase_that_no_text_produces_is_dropped():
    corpus = [{"files": outside.data("train/th/news.txt.gz"), "limit": "1MB"}]
    thai = {"scripts": "Thai", "tokens": 3000, "widen": True, "phrases": 0.3, "corpus": corpus}
    report = tokengraft.graft(outside.host("qwen3"), prune={"tail": 3000}, donors=[thai]).report
    assert report.donors[0].roles["phrase"] > 100


@pytest.mark.parametrize("kind", hosts.KINDS)
def test_outputs_load_in_tokenizers_1(recipe, corpus, kind):
    python = outside.path_from("TOKENGRAFT_PYTHON_TOKENIZERS1")
    keys = {"special_tokens": ["<|cite|>"], "size": 1050, "prune": {"least_harm": True}}
    hindi = donor("Devanagari", "hi", 30)
    output = tokengraft.adapt(recipe(kind, **keys), overrides={"donors.1": hindi}).output
    lines = [*corpus.read_text(encoding="utf-8").splitlines()[:50], "<|cite|> किताब में (है)", ""]
    script = (
        "import json, sys, tokenizers; assert tokenizers.__version__.startswith('1.');"
        "engine = tokenizers.Tokenizer.from_file(sys.argv[1]).compile();"
        "print(json.dumps([list(engine.encode(x, add_special_tokens=False).ids) "
        "for x in json.load(sys.stdin)]))"
    )
    command = [python, "-c", script, output / "tokenizer.json"]
    done = subprocess.run(command, input=json.dumps(lines), capture_output=True, text=True)
    assert json.loads(done.stdout or "null") == hosts.ids_of(output, lines), done.stderr


@pytest.mark.xdist_group("smol")
def test_a_healed_model_goes_to_llama_cpp_in_one_command(adapted, tmp_path, monkeypatch):
    outside.module("torch")
    from transformers import AutoModelForCausalLM, AutoTokenizer

    monkeypatch.setattr("tokengraft.model.healing.plan._HELD_OUT_TOKENS", (60, 60))  # for speed
    monkeypatch.setattr("tokengraft.model.healing.own_text._HELD_OUT_TEXTS", 1)

    converter = outside.path_from("TOKENGRAFT_LLAMA_CPP") / "convert_hf_to_gguf.py"
    host = outside.hub(outside.SMOL, weights=True)
    embedded = tokengraft.embed(host, adapted("smol"), tmp_path / "embedded").output
    corpus = {"files": outside.data("train/uk/parliament.txt.gz"), "limit": "200KB"}
    job = {"tokens": 50, "batch_tokens": 64, "layers": True, "loss": "distil"}
    healed = tokengraft.heal(embedded, corpus, tmp_path / "healed", **job).output
    for broken, message in ((tmp_path / "absent.py", "convert_hf_to_gguf"), (__file__, "failed")):
        with pytest.raises(InputError, match=message):
            tokengraft.export(healed, "gguf", tmp_path / "model.gguf", converter=broken)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["embedded", "healed"]

    gguf = tokengraft.export(healed, "gguf", tmp_path / "model.gguf", converter=converter).output
    other = tokengraft.embed(host, adapted("smol"), tmp_path / "other", method="mean").output
    with pytest.raises(InputError, match="holds other weights"):
        tokengraft.export(other, "gguf", tmp_path / "other.gguf", into=gguf)
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(healed, dtype="float32"),
        AutoTokenizer.from_pretrained(healed),
    )
    for prompt in ("The capital of France is", "Україна — це держава у"):
        assert [in_llama_cpp(gguf, [prompt])] == hosts.ids_of(healed, [prompt])
        ids = model.generate(
            **tokenizer(prompt, return_tensors="pt"), max_new_tokens=3, do_sample=False
        )
        assert outside.greedy_in_llama_cpp(gguf, prompt, 3) == tokenizer.decode(ids[0]).strip()
