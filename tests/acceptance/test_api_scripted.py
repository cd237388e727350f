"""The dialects on a tiny model that always writes the same: reasoning, text and two tool calls."""

import copy
import json
import random
import time
from datetime import UTC, datetime

import numpy as np
import ollama
import openai
import pytest
import safetensors.numpy
import tokenizers
from api_clients import HTTP, Clients, post
from hub_user import REPO, VOCABULARY, WEIGHTS, WIDTH, folder_files, tiny_tensors
from serving import serving

# The client calls text completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

THOUGHT = "Two cities."
# Python ends a line at U+2028.
SAID = "I will\u2028ask."
ARGUMENTS = [{"city": "Paris"}, {"city": "Ro\u2028me"}]
SCRIPT = [
    "<think>Two ",
    "cities.</think>I will",
    "\u2028ask.<tool_c",
    'all>\n{"name": "weather", "arguments": {"city": "Par',
    'is"}}\n</tool_call>\n<tool_call>\n{"name": "wea',
    'ther", "arguments": {"city": "Ro\u2028',
    'me"}}\n</tool_call>',
]
END = "<|end|>"
INFILL = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
TEMPLATE = """{% if tools %}{{ tools | tojson }} Write <tool_call>
{"name": NAME, "arguments": OBJECT}
</tool_call>{% endif %}
{%- for message in messages %}[{{ message.role }} {{ message.tool_call_id }}]
{%- if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}{{ message.content }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|end|>{% endfor %}
{%- if add_generation_prompt %}[assistant ]{% endif %}"""

QUESTION = [{"role": "user", "content": "Paris or Rome?"}]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FUNCTION = {"name": "weather", "description": "Gives the weather.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
FLAT_TOOLS = [{"type": "function", **FUNCTION}]
ANTHROPIC_TOOLS = [{"name": "weather", "description": FUNCTION["description"], "input_schema": SCHEMA}]


def scripted_files():
    """Its layer adds nothing, so that each token alone decides the next. Any other token starts the script."""
    files = folder_files()
    tokenizer = tokenizers.Tokenizer.from_str(files["tokenizer.json"].decode())
    tokenizer.add_tokens(SCRIPT)
    tokenizer.add_special_tokens([END, *INFILL])
    size, first = tokenizer.get_vocab_size(), len(VOCABULARY)
    tensors = {name: np.ones_like(values) * ("norm" in name) for name, values in tiny_tensors().items()}
    embedding, head = np.zeros((2, size, WIDTH), np.float32)
    embedding[:, 0] = 1
    for step in range(len(SCRIPT)):
        embedding[first + step] = np.eye(WIDTH)[step + 1]
    for step in range(len(SCRIPT) + 1):
        head[first + step, step] = 4
    config = json.loads(files["config.json"]) | {"vocab_size": size, "tie_word_embeddings": False}
    config |= {"eos_token_id": tokenizer.token_to_id(END), "max_position_embeddings": 1024}
    return files | {
        WEIGHTS: safetensors.numpy.save(tensors | {"model.embed_tokens.weight": embedding, "lm_head.weight": head}),
        "config.json": json.dumps(config).encode(),
        "tokenizer.json": tokenizer.to_str().encode(),
        "tokenizer_config.json": json.dumps({"chat_template": TEMPLATE, "eos_token": END}).encode(),
    }


@pytest.fixture(scope="module")
def server(caravan, tmp_path_factory):
    home = tmp_path_factory.mktemp("scripted")
    (home / "script").mkdir()
    for name, content in scripted_files().items():
        if name == WEIGHTS or name.endswith(".json"):
            (home / "script" / name).write_bytes(content)
    alone = {"HOME": str(home), "HF_HUB_CACHE": str(home / "hub"), "HF_HUB_OFFLINE": "1", "OLLAMA_MODELS": ""}
    with serving(caravan.binary, home / "script", "--quantize", "none", env=caravan.environment | alone) as running:
        yield running


@pytest.fixture(scope="module")
def api(server):
    return Clients(server)


def prompt_tokens_with_results(api, ids):
    """Of the second turn, in OpenAI's form, which the template takes as it is."""
    calls = [
        {"id": id_, "type": "function", "function": {"name": "weather", "arguments": json.dumps(arguments)}}
        for id_, arguments in zip(ids, ARGUMENTS, strict=True)
    ]
    reply = {"role": "assistant", "content": SAID, "reasoning_content": THOUGHT, "tool_calls": calls}
    results = [{"role": "tool", "tool_call_id": id_, "content": "Sunny"} for id_ in ids]
    return api.chat(messages=[*QUESTION, reply, *results], tools=TOOLS, max_tokens=1).usage.prompt_tokens


def test_openai_chat_keeps_reasoning_text_and_two_calls_apart(api):
    with api.openai.chat.completions.stream(model=api.model, messages=QUESTION, tools=TOOLS) as stream:
        deltas = [event.chunk.choices[0].delta for event in stream if event.type == "chunk"]
        streamed = stream.get_final_completion()
    pieces = [piece for delta in deltas for piece in delta.tool_calls or []]
    assert [piece.index for piece in pieces if piece.id] == [0, 1]
    assert len(pieces) > 2
    for completion in (streamed, api.chat(messages=QUESTION, tools=TOOLS)):
        message, reason = completion.choices[0].message, completion.choices[0].finish_reason
        assert (message.reasoning_content, message.content, reason) == (THOUGHT, SAID, "tool_calls")
        assert [(call.type, call.function.name) for call in message.tool_calls] == [("function", "weather")] * 2
        assert [json.loads(call.function.arguments) for call in message.tool_calls] == ARGUMENTS
        assert len({call.id for call in message.tool_calls}) == 2


def test_responses_give_an_item_for_each_and_take_them_back(api):
    with api.openai.responses.stream(model=api.model, input=QUESTION, tools=FLAT_TOOLS) as stream:
        done = [event.item for event in stream if event.type == "response.output_item.done"]
        assert [item.id for item in stream.get_final_response().output] == [item.id for item in done]
    for thought, said, *calls in (done, api.respond(input=QUESTION, tools=FLAT_TOOLS).output):
        assert (thought.content[0].text, said.content[0].text) == (THOUGHT, SAID)
        assert [json.loads(call.arguments) for call in calls] == ARGUMENTS

    results = [{"type": "function_call_output", "call_id": call.call_id, "output": "Sunny"} for call in calls]
    after = api.respond(input=[*QUESTION, thought, said, *calls, *results], tools=FLAT_TOOLS)
    assert after.usage.input_tokens == prompt_tokens_with_results(api, [call.call_id for call in calls])


def test_anthropic_gives_a_block_for_each_and_takes_them_back(api):
    options = {"model": api.model, "tools": ANTHROPIC_TOOLS, "thinking": {"type": "adaptive"}}
    with api.anthropic.messages.stream(messages=QUESTION, max_tokens=99, **options) as stream:
        streamed = stream.get_final_message()
    for message in (streamed, api.anthropic.messages.create(messages=QUESTION, max_tokens=99, **options)):
        thought, said, *calls = message.content
        assert (thought.thinking, said.text, message.stop_reason) == (THOUGHT, SAID, "tool_use")
        assert thought.signature
        assert [call.input for call in calls] == ARGUMENTS

    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "Sunny"} for call in calls]
    turns = [*QUESTION, {"role": "assistant", "content": message.content}, {"role": "user", "content": results}]
    counted = api.anthropic.messages.count_tokens(messages=turns, **options).input_tokens
    assert counted == prompt_tokens_with_results(api, [call.id for call in calls])

    cut = api.anthropic.messages.create(messages=QUESTION, max_tokens=4, **options)
    assert (cut.stop_reason, cut.content[-1].input) == ("max_tokens", {})


def test_ollama_gives_arguments_as_objects_and_takes_calls_without_ids(api, server):
    whole = api.ollama.chat(api.model, QUESTION, tools=TOOLS, think=True)
    for lines in ([whole], list(api.ollama.chat(api.model, QUESTION, tools=TOOLS, think=True, stream=True))):
        messages = [line.message for line in lines]
        assert "".join(message.thinking or "" for message in messages) == THOUGHT
        assert "".join(message.content for message in messages) == SAID
        assert [call.function.arguments for message in messages for call in message.tool_calls or []] == ARGUMENTS

    unasked = post(server, "/api/chat", {"messages": QUESTION, "tools": TOOLS})
    assert unasked.headers["content-type"].startswith("application/x-ndjson")
    calls = [call for line in unasked.iter_lines() for call in json.loads(line)["message"].get("tool_calls", [])]
    assert [call["function"]["index"] for call in calls] == [0, 1]
    assert len({call["id"] for call in calls}) == 2

    turns = [*QUESTION, whole.message, *[{"role": "tool", "tool_name": "weather", "content": "Sunny"}] * 2]
    after = api.ollama.chat(api.model, turns, tools=TOOLS)
    assert after.prompt_eval_count == prompt_tokens_with_results(api, ["123456789", "987654321"])

    cut = api.ollama.chat(api.model, QUESTION, tools=TOOLS, options={"num_predict": 6})
    assert (cut.done_reason, len(cut.message.tool_calls)) == ("length", 1)


def test_a_suffix_fills_in_the_middle(api):
    prefix, suffix, middle = (len(VOCABULARY) + len(SCRIPT) + 1 + index for index in range(3))
    made = api.ollama.generate(api.model, "x", suffix="y", options={"num_predict": 1})
    assert made.context[:-1] == [prefix, VOCABULARY.index("x"), suffix, VOCABULARY.index("y"), middle]
    assert api.openai.completions.create(model=api.model, prompt="x", suffix="y").usage.prompt_tokens == 5
    shown = api.ollama.show(api.model)
    assert ".Suffix" in shown.template
    assert shown.capabilities == ["completion", "tools", "thinking", "insert"]


def test_ollama_cuts_an_input_to_embed_only_if_asked(api):
    with pytest.raises(ollama.ResponseError, match=r"2000 tokens.*1024"):
        api.ollama.embed(api.model, "x" * 2000)
    assert api.ollama.embed(api.model, "x" * 2000, truncate=True).prompt_eval_count == 1024


def test_models_are_pulled_listed_shown_loaded_and_unloaded(caravan, user, hub):
    with serving(caravan.binary, "--quantize", "none", env=user.env) as server:
        client, name = ollama.Client(server.url), f"{REPO}:latest"
        assert client.list().models == []
        hub.refusals.append((404, {"X-Error-Code": "RepoNotFound"}))
        with pytest.raises(ollama.ResponseError, match=r"status code: 40[04]"):
            list(client.pull("org/missing", stream=True))
        hub.faults = ["wrong byte"] * 9
        with pytest.raises(ollama.ResponseError, match="status code: -1"):
            list(client.pull(REPO, stream=True))
        hub.faults = []
        *progress, last = client.pull(REPO, stream=True, insecure=True)
        assert last.status == "success"
        assert progress[-1].completed == progress[-1].total >= len(hub.files[WEIGHTS])
        assert user.has_weights()
        assert client.pull(name).status == "success"

        [listed] = client.list().models
        assert (listed.name, listed.model, listed.details.family) == (name, name, "llama")
        api = Clients(server)
        assert api.openai.models.retrieve(REPO).id == api.model == REPO
        assert [model.id for model in api.anthropic.models.list()] == [REPO]
        version = HTTP.get(f"{server.url}/api/version").json()["version"]
        assert len([int(part) for part in version.split(".")]) == 3

        assert client.ps().models == []
        assert client.generate(name, keep_alive="1h30m").done_reason == "load"
        [loaded] = client.ps().models
        assert (loaded.model, loaded.digest, loaded.context_length) == (name, listed.digest, 256)
        assert 5000 < (loaded.expires_at - datetime.now(UTC)).total_seconds() <= 5400
        shown = post(server, "/api/show", {"name": name}).json()
        assert shown["model_info"]["llama.context_length"] == 256
        assert "num_ctx 256" in shown["parameters"].splitlines()
        assert ".Suffix" not in shown["template"]
        assert str(user.home) not in json.dumps(shown, ensure_ascii=False)

        unloaded = post(server, "/api/generate", {"model": name, "prompt": "", "keep_alive": 0})
        assert unloaded.headers["content-type"].startswith("application/json")
        assert unloaded.json()["done_reason"] == "unload"
        deadline = time.monotonic() + 30
        while client.ps().models:
            assert time.monotonic() < deadline
        with pytest.raises(ollama.ResponseError, match="caravan rm"):
            client.delete(name)
        assert user.has_weights()


def test_a_failure_in_mid_stream_reaches_the_client(api):
    # A token that a grammar names never matches as text, so nothing can follow the first.
    grammar = f'root ::= <[{VOCABULARY.index("a")}]> "a"'
    dead_end = {"model": api.model, "prompt": "x", "extra_body": {"grammar": grammar}}
    stream = api.lenient_openai.completions.create(stream=True, **dead_end)
    assert next(stream).choices[0].text == "a"
    with pytest.raises(openai.APIError, match="no token that the grammar allows"):
        next(stream)
    with pytest.raises(openai.BadRequestError):
        api.openai.completions.create(**dead_end)


def test_half_a_surrogate_pair_is_read_as_a_replacement_character(server):
    rng = random.Random(1)
    for _ in range(100):
        text = "".join(rng.choices(["\ud83d", "\udc2a", "\\", "ud83d", "\ud7ff", "a"], k=5))
        echoed = post(server, "/v1/completions", {"prompt": text, "echo": True, "max_tokens": 0}).json()
        assert echoed["choices"][0]["text"] == text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def test_an_image_in_a_tools_result_does_not_end_the_conversation(server):
    result = {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "image"}]}
    output = {"type": "function_call_output", "call_id": "c", "output": [{"type": "input_image"}]}
    for path, body in [("/v1/messages", {"messages": with_part(result)}), ("/v1/responses", {"input": [output]})]:
        reply = post(server, path, body)
        assert (reply.status_code, "not text" in reply.headers["x-caravan-warning"]) == (200, True)


def with_part(part):
    return [{"role": "user", "content": [part]}]


CHAT = "/v1/chat/completions"
ENDLESS = {"max_tokens": -1, "logit_bias": {"5": 100}}
REFUSALS = [
    (CHAT, {"messages": with_part({"type": "image_url"})}, "messages[0].content[0] is of type"),
    (CHAT, {"messages": with_part({"type": "input_audio"})}, "only text"),
    ("/v1/messages", {"messages": with_part({"type": "image"})}, "only text"),
    ("/v1/responses", {"input": with_part({"type": "input_image"})}, "only text"),
    ("/api/chat", {"messages": [{"role": "user", "images": ["AA=="]}]}, "messages[0].images"),
    ("/api/generate", {"prompt": "x", "images": ["AA=="]}, "only text"),
    (CHAT, {"messages": None}, "messages is required"),
    (CHAT, {"temperature": "hot"}, 'temperature must be a number from 0 to 1000, not "hot"'),
    (CHAT, {"max_tokens": 2**40}, "max_tokens must be an integer"),
    (CHAT, {"n": 17}, "n must be an integer from 1 to 16"),
    (CHAT, {"n": 9, "tools": TOOLS}, "the limit of n times the prompts is 8"),
    (CHAT, {"stop": ["x", 1]}, "stop[1] must be a string"),
    (CHAT, {"logit_bias": {"999": 1}}, "logit_bias has the token id 999"),
    (CHAT, {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "x"}}}, "tool_choice names"),
    (CHAT, {"other": [1] * 200_000}, "the limit is 200000"),
    ("/v1/completions", {"prompt": [1, 999]}, "prompt has the token id 999"),
    ("/v1/completions", {"prompt": ["x"] * 9, "n": 16}, "prompt has 9 items, and the limit is 8"),
    ("/v1/embeddings", {"input": ["x"] * 1025}, "the limit is 1024"),
    ("/v1/embeddings", {"input": ["x" * 1000] * 301}, "more than 300000 tokens together"),
    ("/v1/embeddings", {"input": "x", "dimensions": WIDTH + 1}, f"this model has {WIDTH}"),
    ("/v1/completions", {"prompt": ["x" * 1000] * 24, "echo": True, "logprobs": 20}, "200000 log-probabilities"),
    ("/v1/completions", {"prompt": "x", "n": 16, "logprobs": 20} | ENDLESS, "the answer has more than 200000"),
    ("/tokenize", {"content": "x" * (2**20 + 1)}, "the limit is 1048576"),
    ("/api/chat", {"options": {"top_k": 1.5}}, "options.top_k must be an integer"),
    ("/api/chat", {"options": {"num_ctx": 8}}, "options.num_ctx of 8"),
    ("/api/chat", {"keep_alive": "soon"}, "keep_alive must be"),
    ("/api/generate", {"prompt": "x", "template": "{{ .System }}"}, "template is not supported"),
]


@pytest.mark.parametrize(("path", "body", "words"), REFUSALS, ids=[words for *_, words in REFUSALS])
def test_a_refusal_names_its_cause_in_the_routes_dialect(server, path, body, words):
    reply = post(server, path, {"messages": QUESTION} | body)
    assert reply.status_code == 400
    error = reply.json()["error"]
    assert words in (error if path.startswith("/api/") else error["message"])
    assert (reply.json().get("type") == "error") == (path == "/v1/messages")


def test_unknown_paths_and_wrong_methods(server):
    assert "/v1" in post(server, "/chat/completions", {}).json()["error"]["message"]
    assert post(server, "/api/nothing", {}).status_code == 404
    wrong = HTTP.get(server.url + CHAT)
    assert (wrong.status_code, wrong.headers["allow"]) == (405, "POST")


SAMPLER = {"temperature": 1, "top_k": 5, "top_p": 0.9, "seed": 1, "repeat_penalty": 1.1, "repeat_last_n": 8}
SAMPLER |= {"logit_bias": {"5": 1}, "mirostat": 0, "stop": ["zz"]}
CALL = {"id": "c", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
HISTORY = [
    *with_part({"type": "text", "text": "Hi"}),
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c", "content": "Sunny"},
]
USE = {"type": "tool_use", "id": "c", "name": "weather", "input": {}}
ANTHROPIC_BODY = {
    "system": [{"type": "text", "text": "Be brief."}],
    "messages": [
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm"}, USE]},
        *with_part({"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": "Sunny"}]}),
        {"role": "assistant", "content": "So"},
    ],
    "tools": ANTHROPIC_TOOLS,
    "tool_choice": {"type": "auto"},
    "thinking": {"type": "enabled", "budget_tokens": 9},
    "stop_sequences": ["zz"],
    "max_tokens": 9,
}
OLLAMA_BODY = {"options": SAMPLER | {"num_predict": 9, "num_ctx": 999}, "keep_alive": "5m", "think": "low"}
OLLAMA_BODY |= {"logprobs": True, "top_logprobs": 2}
VALID_BODIES = {
    CHAT: SAMPLER
    | {"messages": HISTORY, "tools": TOOLS, "n": 2, "max_tokens": 9, "logprobs": True, "top_logprobs": 2}
    | {"tool_choice": {"type": "function", "function": {"name": "weather"}}, "chat_template_kwargs": {"a": 1}}
    | {"stream_options": {"include_usage": True}, "reasoning_effort": "low"},
    "/v1/completions": SAMPLER
    | {"prompt": [[1, 2], [3]], "echo": True, "logprobs": 2, "max_tokens": 3, "n": 2, "suffix": ""}
    | {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
    "/v1/embeddings": {"input": ["a", "b"], "encoding_format": "base64", "dimensions": 5},
    "/v1/responses": {
        "instructions": "Be brief.",
        "input": [
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
            {"type": "function_call", "call_id": "c", "name": "weather", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c", "output": "Sunny"},
            *with_part({"type": "input_text", "text": "Hi"}),
        ],
        "tools": FLAT_TOOLS,
        "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "weather"}]},
        "text": {"format": {"type": "json_object"}},
        "include": ["message.output_text.logprobs"],
        "max_output_tokens": 9,
    },
    "/v1/messages": ANTHROPIC_BODY,
    "/v1/messages/count_tokens": ANTHROPIC_BODY,
    "/api/chat": OLLAMA_BODY | {"messages": HISTORY, "tools": TOOLS},
    "/api/generate": OLLAMA_BODY | {"prompt": "a", "system": "b", "context": [1, 2], "format": SCHEMA, "raw": False},
    "/api/embed": {"input": ["a"], "truncate": True, "dimensions": 5, "options": {"num_ctx": 9}},
    "/api/embeddings": {"prompt": "a"},
    "/api/show": {"name": "script"},
    "/api/pull": {"insecure": True},
    "/tokenize": {"content": "é", "add_special": True, "parse_special": False, "with_pieces": True},
    "/detokenize": {"tokens": [1, 200]},
}
ODD_VALUES = [None, True, False, 0, -1, 2, 0.5, 2**31, 2**64 - 1, -(2**63), 1e300, "", "x", "\0", "\ud800", END]
ODD_VALUES += [[], [None], [[]], ["x"], [1], [{}], {}, {"type": "x"}, {"type": None}]


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []:
        yield value, key
        yield from places(value[key])


def mutated(body, rng):
    body = copy.deepcopy(body)
    for _ in range(rng.choice([1, 1, 2])):
        found = list(places(body))
        (holder, key), (other, other_key) = rng.choice(found), rng.choice(found)
        if rng.random() < 0.15:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(other[other_key] if rng.random() < 0.2 else rng.choice(ODD_VALUES))
    text = json.dumps(body)
    return text[: rng.randrange(len(text))] if rng.random() < 0.02 else text


@pytest.mark.parametrize("path", VALID_BODIES)
def test_a_mutated_body_gets_an_answer_or_a_refusal(server, path):
    rng, statuses = random.Random(path), set()
    valid = {"model": "script", "stream": True} | VALID_BODIES[path]
    assert post(server, path, valid).status_code == 200
    for _ in range(4 * len(list(places(valid)))):
        body = mutated(valid | {"stream": rng.random() < 0.5}, rng)
        reply = post(server, path, body)
        statuses.add(reply.status_code)
        assert reply.status_code in {200, 400, 404}, (body, reply.text)
        lines = [line.removeprefix("data: ") for line in reply.iter_lines() if line and line[0] not in "e:"]
        errors = [json.loads(line).get("error") for line in lines if line != "[DONE]"]
        assert any(errors) == (reply.status_code != 200), (body, reply.text)
    assert {200, 400} <= statuses
