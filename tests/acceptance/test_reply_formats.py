"""Qwen3.5's, Gemma 4's and gpt-oss's formats, on tiny models that always write the same, through real clients."""

import json

import jinja2
import numpy as np
import pytest
import safetensors.numpy
import tokenizers
from api_clients import Clients
from hub_user import WEIGHTS, WIDTH, folder_files, tiny_tensors
from serving import serving

THOUGHT, SAID, ANSWER = "Rain, perhaps.", "I will look.", '{"wet": true}'
ARGUMENTS = {"city": '1"', "days": 2}
QUESTION = [{"role": "user", "content": "Is it wet?"}]
PROPERTIES = {"city": {"type": "string"}, "days": {"type": "integer"}}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["city", "days"]}
FUNCTION = {"name": "weather", "description": "Gives the weather.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]

QWEN = """{{ tools | tojson }}{% for m in messages %}[{{ m.role }}]
{%- if m.role == 'assistant' %}<think>{{ '\n' + (m.reasoning_content or '') + '\n' }}</think>{{ '\n\n' }}{% endif %}
{{- m.content }}{% for c in m.tool_calls %}{{ '\n\n' }}<tool_call>
<function={{ c.function.name }}>
{% for key, value in c.function.arguments | items %}<parameter={{ key }}>
{{ value }}
</parameter>
{% endfor %}</function>
</tool_call>{% endfor %}<|im_end|>{% endfor %}[assistant]<think>{{ '\n' }}"""
GEMMA = """{{ tools | tojson }}{% for m in messages %}<|turn>{{ m.role | replace('assistant', 'model') }}
{% if m.reasoning_content %}<|channel>thought
{{ m.reasoning_content }}
<channel|>{% endif %}{% for c in m.tool_calls %}<|tool_call>call:{{ c.function.name + '{' }}
{%- for key, value in c.function.arguments | dictsort %}{{ ',' if not loop.first }}{{ key }}:
{{- '<|"|>' + value + '<|"|>' if value is string else value }}{% endfor %}}<tool_call|>{% endfor %}
{%- for r in m.tool_responses %}<|tool_response>response:{{ r.name }}={{ r.response }}{% endfor %}
{{- m.content }}<turn|>{% endfor %}<|turn>model{{ '\n' }}"""
HARMONY = """{{ tools | tojson }}{% for m in messages %}
{%- if m.thinking %}<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}<|end|>{% endif %}
{%- for c in m.tool_calls %}<|start|>assistant to=functions.{{ c.function.name }}<|channel|>commentary json<|message|>
{{- c.function.arguments | tojson }}<|call|>{% else %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endfor %}
{%- endfor %}<|start|>assistant"""

# Tokens are parted by "~". Each format has its reasoning, then text and a call, or else an answer.
NEXT = "<|end|>~<|start|>~assistant~<|channel|>"
FORMATS = {
    "Qwen XML": (
        QWEN,
        f"{THOUGHT}\n~</think>",
        f'\n\n{SAID}\n\n~<tool_call>~\n<function=wea~ther>\n<parameter=city>\n1~"\n</param~'
        "eter>\n<parameter=days>\n2~\n</parameter>\n</function>\n~</tool_call>~<|im_end|>",
        f"{ANSWER}~<|im_end|>",
    ),
    "Gemma 4": (
        GEMMA,
        f"<|channel>~thought~\n{THOUGHT}\n~<channel|>",
        f'{SAID}~<|tool_call>~call:weather{{city:~<|"|>~1"~<|"|>~,days:2}}~<tool_call|>~<|tool_response>',
        f"{ANSWER}~<turn|>",
    ),
    "Harmony": (
        HARMONY,
        f"<|channel|>~analysis~<|message|>~{THOUGHT}~{NEXT}",
        f"commentary~<|message|>~{SAID}~{NEXT}~commentary to=functions.weather ~<|constrain|>~json~<|message|>~"
        '{"city":"1\\"~","days":2}~<|call|>',
        f"final~<|message|>~{ANSWER}~<|return|>",
    ),
}


def write_model(folder, template, script):
    """Each token decides the next, and any other starts the script.

    A token that the script repeats is followed by the first of its successors that is not yet in the context. The
    layer tells: its attention is uniform, and copies the first half of the stream to the second.
    """
    script, files, half = script.split("~"), folder_files(), WIDTH // 2
    tokenizer = tokenizers.Tokenizer.from_str(files["tokenizer.json"].decode())
    tokenizer.add_special_tokens([piece for piece in script if piece.startswith("<") and "|" in piece])
    tokenizer.add_special_tokens(["<turn|>", "<|return|>"])
    tokenizer.add_tokens(script)
    slots = {piece: slot for slot, piece in enumerate(dict.fromkeys(script), 1)}
    embedding, head = np.zeros((2, tokenizer.get_vocab_size(), WIDTH), np.float32)
    embedding[:, 0] = 1
    head[tokenizer.token_to_id(script[0]), 0] = 2000
    for piece, slot in slots.items():
        embedding[tokenizer.token_to_id(piece)] = np.eye(WIDTH)[slot]
        successors = dict.fromkeys(after for before, after in zip(script, script[1:], strict=False) if before == piece)
        for rank, after in enumerate(successors):
            head[tokenizer.token_to_id(after), slot] = 2000 - 4 * rank
            if len(successors) > 1:
                head[tokenizer.token_to_id(after), half + slots[after]] = -4000
    tensors = {name: np.ones_like(values) * ("norm" in name) for name, values in tiny_tensors().items()}
    tensors["model.layers.0.self_attn.v_proj.weight"] = np.eye(WIDTH, dtype=np.float32)
    tensors["model.layers.0.self_attn.o_proj.weight"] = np.eye(WIDTH, k=-half, dtype=np.float32)
    tensors["model.layers.0.self_attn.o_proj.weight"][half, 0] = 0
    config = json.loads(files["config.json"]) | {"vocab_size": len(head), "tie_word_embeddings": False}
    folder.mkdir()
    safetensors.numpy.save_file(
        tensors | {"model.embed_tokens.weight": embedding, "lm_head.weight": head}, folder / WEIGHTS
    )
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 1024}))
    (folder / "tokenizer.json").write_text(tokenizer.to_str())
    (folder / "chat_template.jinja").write_text(template)
    return folder


@pytest.fixture(scope="module", params=FORMATS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def api(caravan, tmp_path_factory, name):
    template, thought, call, _ = FORMATS[name]
    home = tmp_path_factory.mktemp("formats")
    model = write_model(home / "script", template, f"{thought}~{call}")
    alone = {"HOME": str(home), "HF_HUB_CACHE": str(home / "hub"), "HF_HUB_OFFLINE": "1", "OLLAMA_MODELS": ""}
    with serving(
        caravan.binary, model, "--quantize", "none", "--threads", 1, env=caravan.environment | alone
    ) as server:
        yield Clients(server)


def test_openai_streams_a_call_and_finds_it_in_the_cache_when_it_comes_back(api):
    with api.openai.chat.completions.stream(model=api.model, messages=QUESTION, tools=TOOLS) as stream:
        streamed = stream.get_final_completion()
    whole = api.chat(messages=QUESTION, tools=TOOLS)
    for choice in (streamed.choices[0], whole.choices[0]):
        message = choice.message
        assert (message.reasoning_content, message.content, choice.finish_reason) == (THOUGHT, SAID, "tool_calls")
        (call,) = message.tool_calls
        assert (call.function.name, json.loads(call.function.arguments)) == ("weather", ARGUMENTS)

    result = {"role": "tool", "tool_call_id": call.id, "content": "Dry"}
    after = api.chat(messages=[*QUESTION, message, result], tools=TOOLS, max_tokens=1)
    # The end token was drawn, but never read.
    assert after.usage.prompt_tokens_details.cached_tokens == whole.usage.total_tokens - 1


def test_the_other_dialects_part_reasoning_text_and_the_call(api):
    thought, said, call = api.respond(input=QUESTION, tools=[{"type": "function", **FUNCTION}]).output
    assert (thought.content[0].text, said.content[0].text, json.loads(call.arguments)) == (THOUGHT, SAID, ARGUMENTS)

    options = {"tools": [{"name": "weather", "input_schema": SCHEMA}], "thinking": {"type": "adaptive"}}
    with api.anthropic.messages.stream(model=api.model, messages=QUESTION, max_tokens=99, **options) as stream:
        thought, said, call = stream.get_final_message().content
    assert (thought.thinking, said.text, call.input) == (THOUGHT, SAID, ARGUMENTS)

    message = api.ollama.chat(api.model, QUESTION, tools=TOOLS, think=True).message
    assert (message.thinking, message.content, message.tool_calls[0].function.arguments) == (THOUGHT, SAID, ARGUMENTS)
    assert "thinking" in api.ollama.show(api.model).capabilities


def test_the_command_line_renders_as_jinja_and_binds_only_the_answer(caravan, tmp_path, name):
    template, thought, _, answer = FORMATS[name]
    model = write_model(tmp_path / "script", template, f"{thought}~{answer}")
    (tmp_path / "schema.json").write_text(json.dumps({"properties": {"wet": {"type": "boolean"}}}))
    for options in ((), ("--schema", tmp_path / "schema.json")):
        reply = json.loads(caravan("run", model, "Is it wet?", "--json", "--quantize", "none", *options).stdout)
        assert (reply["reasoning"], reply["text"]) == (THOUGHT, ANSWER)

    call = {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"function": {"name": "weather", "arguments": ARGUMENTS}}],
    }
    chat = {"messages": [*QUESTION, call, {"role": "tool", "content": "Dry"}], "tools": TOOLS}
    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = json.dumps
    result = caravan("tokenize", model, "--chat", "--verbose", stdin=json.dumps(chat))
    assert result.stdout == environment.from_string(template).render(chat)
    assert f"Tool format: {name}" in result.stderr
