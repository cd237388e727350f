"""caravan.llama_cpp under the libraries and call patterns that were written for llama-cpp-python."""

import itertools
import json
import math
import os
import pickle
import random
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import caravan.llama_cpp as stand_in
import gguf
import jsonschema
import numpy as np
import pydantic
import pytest
import tokenizers
from caravan import ClosedError, LoadError
from caravan.llama_cpp import Llama, LlamaGrammar
from caravan.llama_cpp._loading import load_options
from hub_user import gguf_files

pytestmark = [
    pytest.mark.filterwarnings("error:caravan.llama_cpp"),
    pytest.mark.filterwarnings("ignore:.*is LangChain's default"),
    pytest.mark.filterwarnings("ignore:`langchain-community` is being sunset"),
]

CAPITAL = "Rome is in Italy. The capital of France is"
QUESTION = "What is the capital of France?"
ASKED = [{"role": "user", "content": QUESTION}]
CHATML = (
    f"<|im_start|>system\nAnswer briefly.<|im_end|>\n<|im_start|>user\n{QUESTION}<|im_end|>\n<|im_start|>assistant\n"
)
YES_OR_NO = 'root ::= "yes" | "no"'
CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Lyon", "Paris"]}},
    "required": ["city"],
    "additionalProperties": False,
}
GREEDY = {"temperature": 0, "max_tokens": 12}


class Weather(pydantic.BaseModel):
    """Gives the weather in a city."""

    city: str = pydantic.Field(max_length=12)


@pytest.fixture(scope="module")
def model(caravan, smollm, tmp_path_factory):
    path = tmp_path_factory.mktemp("llama_cpp") / "model.gguf"
    caravan("quantize", smollm, path, "--type", "q4_0")
    return str(path)


@pytest.fixture(scope="module")
def llm(model):
    loaded = Llama(model_path=model)
    yield loaded
    loaded.close()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Loads at once. It has random weights, a context of 256, and no chat template."""
    folder = tmp_path_factory.mktemp("tiny")
    gguf_files(folder, "tiny.gguf", template="")
    return folder / "tiny.gguf"


@pytest.fixture(scope="module")
def reference(smollm):
    return tokenizers.Tokenizer.from_file(str(smollm / "tokenizer.json"))


@pytest.fixture
def replaced():
    stand_in.install()
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "llama_cpp"]:
        del sys.modules[name]


def text_of(answer):
    return answer["choices"][0]["text"]


def first(count, tokens):
    return list(itertools.islice(tokens, count))


def python(code, **env):
    command = [sys.executable, "-c", code]
    env = {**os.environ, "PYTHONPATH": str(Path(stand_in.__file__).parents[2]), **env}
    env = {name: value for name, value in env.items() if value}
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60, check=False)


def test_langchain_llm(replaced, model, llm, reference):
    from langchain_community.llms import LlamaCpp

    with pytest.warns(UserWarning) as caught:
        chain = LlamaCpp(model_path=model, **GREEDY)
    said = [str(warning.message) for warning in caught if "caravan" in str(warning.message)]
    assert len(said) == 2 and "n_batch=8" in said[0] and "rope_freq_base=10000" in said[1]

    # SmolLM2's RoPE base is 100,000, so obeying LangChain's would change the text.
    expected = text_of(llm(CAPITAL, repeat_penalty=1.1, **GREEDY))
    assert "Paris" in expected
    assert chain.invoke(CAPITAL) == expected
    pieces = list(chain.stream(CAPITAL))
    assert len(pieces) > 3 and "".join(pieces) == expected
    assert chain.invoke(CAPITAL, stop=["Paris"]) == expected.partition("Paris")[0]
    assert chain.get_num_tokens(QUESTION) == len(reference.encode(QUESTION).ids)
    chain.streaming = False
    assert chain.invoke(CAPITAL) == expected
    assert LlamaCpp(model_path=model, grammar=YES_OR_NO).invoke("Is it so? ") in ("yes", "no")


def test_langchain_chat(replaced, model, tmp_path):
    from langchain_community.chat_models import ChatLlamaCpp
    from langchain_core.messages import HumanMessage, ToolMessage

    chat = ChatLlamaCpp(model_path=model, temperature=0, max_tokens=48)
    answer = chat.invoke(QUESTION, max_tokens=12)
    assert "Paris" in answer.content
    assert "".join(chunk.content for chunk in chat.stream(QUESTION, max_tokens=12)) == answer.content

    question = HumanMessage("What is the weather in Paris?")
    assert isinstance(chat.with_structured_output(Weather).invoke([question]), Weather)
    called = chat.bind_tools([Weather], tool_choice=True).invoke([question])
    (call,) = called.tool_calls
    assert call["name"] == "Weather" and called.response_metadata["finish_reason"] == "tool_calls"
    head, *rest = chat.bind_tools([Weather], tool_choice="Weather").stream([question])
    assert [(one["name"], one["args"]) for one in sum(rest, head).tool_calls] == [("Weather", call["args"])]
    result = ToolMessage("sunny", tool_call_id=call["id"])
    assert chat.bind_tools([Weather]).invoke([question, called, result], max_tokens=4).content

    (tmp_path / "g.gbnf").write_text(YES_OR_NO)
    plain = ChatLlamaCpp(model_path=model, streaming=False, grammar_path=tmp_path / "g.gbnf").invoke("Is it so?")
    assert plain.content in ("yes", "no") and plain.response_metadata["token_usage"]["completion_tokens"] > 0


def test_langchain_embeddings(replaced, model):
    from langchain_community.embeddings import LlamaCppEmbeddings

    embeddings = LlamaCppEmbeddings(model_path=model)
    texts = ["The cat sleeps on the sofa.", "Interest rates rose again in March.", "A kitten naps on the couch."]
    rows = np.array(embeddings.embed_documents(texts))
    assert rows.shape == (3, 576) and np.allclose(np.linalg.norm(rows, axis=1), 1, atol=1e-5)
    assert embeddings.embed_query(texts[0]) == rows[0].tolist()
    assert rows[0] @ rows[2] > rows[0] @ rows[1]


def test_llama_index(replaced, model, reference):
    from llama_index.core.llms import ChatMessage
    from llama_index.llms.llama_cpp import LlamaCPP

    index = LlamaCPP(model_path=model, temperature=0, max_new_tokens=12, messages_to_prompt=lambda _: CHATML)
    assert index.metadata.context_window == index.context_window == 3900
    text = index.complete(CAPITAL).text
    assert "Paris" in text and list(index.stream_complete(CAPITAL))[-1].text == text
    reply = index.chat([ChatMessage(content=QUESTION)])
    assert "Paris" in reply.message.content
    assert reply.raw["usage"]["prompt_tokens"] == len(reference.encode(CHATML).ids)


def test_torchserve_streaming_handler(llm, reference):
    """It never looks for the end token, and leaves at a limit of its own."""
    ids = llm.tokenize(bytes(CAPITAL, "utf-8"))
    sent = [llm.detokenize([token]) for token in first(12, llm.generate(tokens=ids, temp=0, top_p=0.9))]
    assert b"".join(sent).decode() == text_of(llm(CAPITAL, **GREEDY))
    tokens = first(16, llm.generate(tokens=reference.encode(CHATML).ids, temp=0, top_p=0.9))
    assert len(tokens) == 16 and llm.token_eos() in tokens[:-1]
    assert llm.detokenize([llm.token_eos()]) == b""


def test_torchserve_completion_handler(llm):
    prompt = f"Q: What is the capital of Italy? A: Rome.\nQ: {QUESTION} A:"
    answer = llm.create_completion(prompt, max_tokens=40, top_p=0.95, temperature=0, stop=["Q:", "\n"], echo=True)
    assert text_of(answer).startswith(prompt) and "Paris" in text_of(answer)
    assert "\n" not in text_of(answer).removeprefix(prompt) and answer["choices"][0]["finish_reason"] == "stop"
    assert answer["usage"]["prompt_tokens"] == len(llm.tokenize(bytes(prompt, "utf-8")))


def test_one_line_replaces_the_module(tmp_path):
    (tmp_path / "llama_cpp.py").write_text("Llama = None")
    start = f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n"
    line = "import caravan.llama_cpp; caravan.llama_cpp.install()\n"
    uses = (
        "import importlib.util, llama_cpp.llama\n"
        "from llama_cpp.llama_grammar import LlamaGrammar\n"
        "assert llama_cpp.Llama is llama_cpp.llama.Llama is caravan.llama_cpp.Llama\n"
        "assert importlib.util.find_spec('llama_cpp')\n"
    )
    assert python(start + line + line + uses).returncode == 0
    assert python(start + "import caravan.llama_cpp, llama_cpp; assert llama_cpp.Llama is None").returncode == 0
    assert "install() before that import" in python(start + "import llama_cpp\n" + line).stderr


def test_the_text_is_the_command_lines(caravan, model, llm):
    run = caravan.json("run", model, QUESTION, "--max-tokens", 12, "--temperature", 1.5, "--seed", 7)
    answer = llm.create_chat_completion(ASKED, max_tokens=12, temperature=1.5, seed=7)
    assert answer["choices"][0]["message"] == {"role": "assistant", "content": run["text"]}


def test_tokens_are_the_references(llm, reference):
    draw = random.Random(0)
    parts = ["a", " the", "  ", "\n", "é", "日本", "🙂", "12", "<|im_end|>", "'s", "\0"]
    for _ in range(100):
        text = "".join(draw.choices(parts, k=draw.randrange(12)))
        ids = llm.tokenize(text.encode(), special=True)
        assert ids == reference.encode(text).ids
        assert llm.detokenize(ids, special=True) == text.encode()
        plain = llm.tokenize(text.encode())
        assert llm.token_eos() not in plain and llm.detokenize(plain) == text.encode()


def test_facts_are_the_files(llm, smollm, tiny, reference):
    fields, bare = gguf.GGUFReader(tiny).fields, Llama(tiny, n_ctx=0)
    assert bare.metadata == {key: str(fields[key].contents()) for key in bare.metadata} and len(bare.metadata) == 4
    assert bare.token_bos() == -1
    template = json.loads((smollm / "tokenizer_config.json").read_text())["chat_template"]
    assert llm.metadata["tokenizer.chat_template"] == template
    assert (llm.n_ctx(), llm.n_embd(), llm.n_vocab()) == (512, 576, reference.get_vocab_size())
    assert [llm.token_bos(), llm.token_nl(), llm.token_eos()] == reference.encode("<|im_start|>\n<|im_end|>").ids


def test_shapes(llm, model, reference):
    answer = llm(CAPITAL, temperature=0)
    assert list(answer) == ["id", "object", "created", "model", "choices", "usage"] and answer["model"] == model
    assert answer["choices"] == [{"text": text_of(answer), "index": 0, "logprobs": None, "finish_reason": "length"}]
    assert answer["usage"] == {"prompt_tokens": 10, "completion_tokens": 16, "total_tokens": 26}

    *chunks, last = llm(CAPITAL, temperature=0, stream=True, echo=True, model="named")
    assert "".join(map(text_of, chunks)) == text_of(answer) and last["model"] == "named"
    assert last["choices"] == [{"text": "", "index": 0, "logprobs": None, "finish_reason": "length"}]

    ended = llm(reference.encode(CHATML).ids, temperature=0, max_tokens=None)
    assert ended["choices"][0]["finish_reason"] == "stop"
    assert ended["usage"]["completion_tokens"] == len(reference.encode(text_of(ended)).ids)

    head, *middle, tail = (chunk["choices"][0] for chunk in llm.create_chat_completion(ASKED, stream=True, **GREEDY))
    assert head == {"delta": {"role": "assistant"}, "index": 0, "logprobs": None, "finish_reason": None}
    assert tail["delta"] == {} and tail["finish_reason"]
    typed = llm.create_chat_completion_openai_v1(ASKED, logprobs=True, top_logprobs=2, **GREEDY).choices[0]
    assert typed.message.content == "".join(choice["delta"]["content"] for choice in middle)
    assert len(typed.logprobs.content[0].top_logprobs) == 2 and "refusal" in typed.logprobs.model_fields_set

    scores = llm(CAPITAL, logprobs=3, **GREEDY)["choices"][0]["logprobs"]
    assert scores["token_logprobs"] == [max(top.values()) for top in scores["top_logprobs"]]
    streamed = [chunk["choices"][0]["logprobs"] for chunk in llm(CAPITAL, logprobs=3, stream=True, **GREEDY)]
    assert [token for one in streamed if one for token in one["tokens"]] == scores["tokens"]


def test_schemas_and_functions(llm):
    grammar = LlamaGrammar.from_json_schema(json.dumps(CITY))
    jsonschema.validate(json.loads(text_of(llm(CAPITAL, grammar=grammar, max_tokens=-1))), CITY)
    shaped = llm.create_chat_completion(ASKED, response_format={"type": "json_object", "schema": CITY})
    jsonschema.validate(json.loads(shaped["choices"][0]["message"]["content"]), CITY)

    functions = [{"name": "visit", "parameters": CITY}]
    answer = llm.create_chat_completion(ASKED, functions=functions, function_call={"name": "visit"})
    call = answer["choices"][0]["message"]["function_call"]
    jsonschema.validate(json.loads(call["arguments"]), CITY)
    old = [{"role": "assistant", "content": None, "function_call": call}, {"role": "function", "content": "Done."}]
    new = [
        {"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": call}]},
        {"role": "tool", "content": "Done."},
    ]
    replies = [
        llm.create_chat_completion(ASKED + turns, functions, temperature=0, max_tokens=2) for turns in (old, new)
    ]
    assert replies[0]["usage"] == replies[1]["usage"] and replies[0]["choices"] == replies[1]["choices"]

    tokens = list(llm.generate(llm.tokenize(b"So?"), grammar=LlamaGrammar.from_string(YES_OR_NO)))
    assert llm.detokenize(tokens) in (b"yes", b"no")


def test_sampling_arguments(llm):
    (best,) = first(1, llm.generate(llm.tokenize(CAPITAL.encode()), temp=0))
    word = llm.detokenize([best]).decode()
    assert text_of(llm(CAPITAL, max_tokens=1, temperature=5, top_k=1)) == word
    assert text_of(llm(CAPITAL, max_tokens=1, temperature=0, logit_bias={np.int64(best): -math.inf})) != word
    plain = llm(CAPITAL, temperature=1, top_k=-5, top_p=1, min_p=0, seed=3)
    assert text_of(llm(CAPITAL, temperature=-1, seed=3)) == text_of(plain)


def test_a_seed_fixes_a_series(tiny):
    def series(loaded):
        return [text_of(loaded("ab", temperature=5)) for _ in range(3)]

    seeded = Llama(tiny, n_ctx=64, seed=5)
    copy = pickle.loads(pickle.dumps(seeded))
    texts = series(seeded)
    assert len(set(texts)) == 3 and series(copy) == texts and copy.n_ctx() == 64
    assert series(Llama(tiny, n_ctx=0)) != series(Llama(tiny, n_ctx=0))


def test_generate_eval_and_sample_agree(tiny):
    llm = Llama(tiny, n_ctx=200, seed=1)
    drawn = first(150, llm.generate([5, 6], temp=2))
    llm.reset()
    llm.eval([5, 6])
    state = pickle.dumps(llm.save_state())
    for token in drawn:
        assert llm.sample(temp=2) == token
        llm.eval([token])
    assert llm.n_tokens == 152 and llm.sample(temp=2, idx=11) == drawn[10]

    llm("ab")
    with pytest.raises(NotImplementedError, match=r"call reset\(\)"):
        llm.sample()
    llm.load_state(pickle.loads(state))
    tokens = llm.generate(drawn[:3], temp=2, reset=False)
    assert next(tokens) == drawn[3] and tokens.send(drawn[4:9]) == drawn[9] and next(tokens) == drawn[10]
    with pytest.raises(ValueError, match="context window of 200"):
        list(tokens)


def test_work_stops_when_the_reader_does(llm):
    def is_busy():
        before = time.process_time()
        time.sleep(0.1)
        return time.process_time() - before > 0.02

    endless = LlamaGrammar.from_string('root ::= "a "{1000}')
    next(llm("a", max_tokens=None, grammar=endless, stream=True))
    llm("a", max_tokens=None, grammar=endless, stream=True)
    next(llm.generate([5], grammar=endless))
    assert not all(is_busy() for _ in range(4))


def test_threads_share_a_model(llm):
    def complete(seed):
        return text_of(llm(CAPITAL, max_tokens=6, temperature=1.5, seed=seed))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(complete, range(4))) == list(map(complete, range(4)))


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ({}, {}),
        ({"n_gpu_layers": -1}, {}),
        ({"n_gpu_layers": 0}, {"device": "cpu"}),
        ({"n_gpu_layers": 7}, {"gpu_layers": 7}),
        ({"n_threads": 3, "n_threads_batch": 3}, {"threads": 3}),
        ({"n_batch": 2048}, {}),
        ({"n_batch": 2048, "n_ubatch": 1024}, {"batch": 1024}),
        ({"n_batch": 64}, {"batch": 64}),
        ({"type_k": 8, "type_v": 8}, {"kv": "q8_0"}),
        ({"workers": "auto", "device": "vulkan:1"}, {"workers": "auto", "device": "vulkan:1"}),
        ({"use_mlock": False, "rope_freq_base": 0.0, "lora_path": None, "flash_attn": True}, {}),
    ],
)
def test_options(arguments, options):
    assert {name: value for name, value in load_options(0, arguments).items() if value is not None} == options


def test_options_reach_the_library(tiny):
    options = {"n_gpu_layers": 0, "n_threads": 1, "n_batch": 1, "type_k": 8, "type_v": 8}
    assert Llama(tiny, n_ctx=0, **options)("ab")["usage"]["completion_tokens"] > 0
    assert Llama(tiny, n_ctx=0, n_gpu_layers=99).n_ctx() == 256
    with pytest.warns(UserWarning, match="n_ctx=512 is lowered to 256"):
        assert Llama(tiny).context_params.n_ctx == 256


@pytest.mark.parametrize(
    "arguments",
    [
        {"lora_path": "a.gguf"},
        {"rope_freq_base": 10000.0},
        {"chat_format": "llama-2"},
        {"tensor_split": np.ones(2)},
        {"n_threads_batch": 2},
        {"type_k": 2},
        {"device": "cuda"},
        {"n_gpu_layer": 3},
    ],
)
def test_an_ignored_option_warns(tiny, arguments):
    with pytest.warns(UserWarning, match=f"{next(iter(arguments))}=.* is ignored") as caught:
        Llama(tiny, n_ctx=0, **arguments)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("name", ["typical_p", "tfs_z", "mirostat_mode", "logits_processor", "stopping_criteria"])
def test_an_ignored_setting_warns(llm, name):
    with pytest.warns(UserWarning, match=f"{name}=0.5 is ignored"):
        llm("a", max_tokens=1, **{name: 0.5})


def test_a_long_text_to_embed(tiny):
    llm = Llama(tiny, n_ctx=32)
    with pytest.warns(UserWarning, match="100 tokens is embedded by its first 32"):
        answer = llm.create_embedding("é" * 50)
    assert answer["data"][0]["embedding"] == llm.embed("é" * 16) and answer["usage"]["total_tokens"] == 32
    with pytest.raises(ValueError, match="context window"):
        llm.embed("é" * 50, truncate=False)
    assert llm.embed([]) == []


def test_errors_name_the_cause(llm, tiny, tmp_path):
    with pytest.raises(ValueError, match=re.escape("Requested tokens (600) exceed context window of 512")):
        llm([5] * 600)
    with pytest.raises(ValueError, match=r"Requested tokens \(6\d\d\) exceed context window"):
        llm.create_chat_completion([{"role": "user", "content": " a" * 600}])
    with pytest.raises(ValueError, match="missing.gguf") as caught:
        Llama(tmp_path / "missing.gguf")
    assert isinstance(caught.value, LoadError)
    with pytest.raises(ValueError, match="nowhere"):
        llm("a", grammar=LlamaGrammar.from_string("root ::= nowhere"))
    with pytest.raises(ValueError, match="empty"):
        LlamaGrammar.from_string(" ")
    with pytest.raises(TypeError, match="must be bytes"):
        llm.tokenize("text")
    with pytest.raises(AttributeError, match="no 'scores'. It gives no logits"):
        llm.scores  # noqa: B018
    bare = Llama(tiny, n_ctx=0)
    with pytest.raises(ValueError, match="chat_template=FILE"):
        bare.create_chat_completion(ASKED)
    bare.close()
    with pytest.raises(ClosedError):
        bare("ab")


def test_from_pretrained(hub, user, tiny, tmp_path):
    """In a process of its own, since huggingface_hub reads its address as it is imported."""
    hub.files = {"m-Q8_0.gguf": tiny.read_bytes(), "old/m-Q4_0.gguf": tiny.read_bytes()}
    code = f"""
import sys
from caravan.llama_cpp import Llama
def load(*arguments, **options):
    print(Llama.from_pretrained("org/repo", *arguments, n_ctx=0, **options).model_path)
load("old/m-Q4_0.gguf")
assert "huggingface_hub" not in sys.modules
load("*Q8_0.gguf", local_dir={str(tmp_path / "here")!r})
load("*.gguf")
"""
    result = python(code, **user.env, HF_HUB_DISABLE_TELEMETRY="1")
    assert result.stdout.split("\n")[:-1] == ["org/repo:old/m-Q4_0.gguf", str(tmp_path / "here" / "m-Q8_0.gguf")], (
        result.stderr
    )
    assert "2 files of org/repo match '*.gguf'" in result.stderr
