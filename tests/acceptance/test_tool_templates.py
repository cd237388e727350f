"""Tools, calls and results in a template of each tool format, judged by transformers."""

import json

import pytest
from transformers import AutoTokenizer

FRAME = """\
{%- if tools %}<|im_start|>tools
{% for tool in tools %}{{ tool | tojson(indent=4) }}
{% endfor %}{% endif %}
{%- for message in messages %}
<|start_header_id|>{{ message.role }}<|end_header_id|>
{% if message.role == 'tool' %}{{ message.tool_call_id }}: {{ message.content | tojson }}
{% elif message.tool_calls %}
{% for call in message.tool_calls %}{% set function = call.function %}CALL{% endfor %}
{% else %}{{ message.content }}{% endif %}<|im_end|>
{% endfor %}"""
CALLS = {
    "Tool format: Hermes": "<tool_call>\n{{ function | tojson }}\n</tool_call>",
    "Tool format: Llama 3": '{"name": "{{ function.name }}", "parameters": {{ function.arguments | tojson }}}',
    "Tool format: Mistral (list)": '[TOOL_CALLS][{{ (function | tojson)[:-1] }}, "id": "{{ call.id }}"}]',
    "Tool format: Mistral (named)": "[TOOL_CALLS]{{ function.name }}[ARGS]{{ function.arguments | tojson }}",
    "Tool format: Granite": "{# <|tool_call|> #}",
    "describes the tools itself": "<tool_call>{{ function.name }}{% for pair in function.arguments | items %}"
    "<key>{{ pair | join('=') }}</key>{% endfor %}</tool_call>",
}
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": 'A "city" & <more>'}}}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "It's hot?", "parameters": PARAMETERS}},
    {"type": "function", "function": {"name": "time"}},
]
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Zürich?"},
    {
        "role": "assistant",
        "tool_calls": [
            {"id": "abcdefgh1", "type": "function", "function": {"name": "weather", "arguments": {"city": "Zürich"}}},
            {"id": "abcdefgh2", "type": "function", "function": {"name": "time", "arguments": {}}},
        ],
    },
    {"role": "tool", "tool_call_id": "abcdefgh1", "content": '{"degrees": 21.5}'},
    {"role": "tool", "tool_call_id": "abcdefgh2", "content": "noon\n"},
]


@pytest.mark.parametrize("report", CALLS)
def test_a_round_trip_renders_as_in_transformers_and_its_format_is_recognised(caravan, smollm, tmp_path, report):
    template = FRAME.replace("CALL", CALLS[report])
    (tmp_path / "tools.jinja").write_text(template)
    options = ("--chat", "--verbose", "--chat-template", tmp_path / "tools.jinja")
    result = caravan("tokenize", smollm, *options, stdin=json.dumps({"messages": MESSAGES, "tools": TOOLS}))
    expected = AutoTokenizer.from_pretrained(smollm).apply_chat_template(
        MESSAGES, tools=TOOLS, chat_template=template, add_generation_prompt=True, tokenize=False
    )
    assert result.stdout == expected
    assert report in result.stderr
