"""Seeds for the targets that take text. Most are the strings of the tests."""

import ast
import json
import re
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parent.parent
PIECE = r'R"(\w*)\((.*?)\)\1"|"((?:[^"\\\n]|\\.)*)"'
ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}

SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}, "n": {"type": "integer"}}, "required": ["a"]}
FUNCTION = {"name": "f", "description": "Does.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
QUESTION = [{"role": "user", "content": "Hi"}]
CALL = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": '{"a":"b"}'}}
PARTS = [{"type": "text", "text": "Hi"}]
TALK = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": PARTS},
    {"role": "assistant", "content": "So", "reasoning_content": "Hm", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "ok"},
]
SAMPLING = {"temperature": 0.5, "top_p": 0.9, "top_k": 4, "min_p": 0.1, "seed": 1, "stop": ["re", "é"]}
ITEMS = [
    {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "Hi"}]},
    {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm"}]},
    {"type": "function_call", "call_id": "c1", "name": "f", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c1", "output": "ok"},
]
BLOCKS = [{"type": "thinking", "thinking": "Hm"}, {"type": "tool_use", "id": "c1", "name": "f", "input": {"a": "b"}}]
MESSAGE = {
    "system": PARTS,
    "messages": [
        *QUESTION,
        {"role": "assistant", "content": BLOCKS},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": PARTS}]},
    ],
    "tools": [{"name": "f", "input_schema": SCHEMA}],
    "thinking": {"type": "enabled"},
    "max_tokens": 9,
}
# By the number of their route in api.cpp.
BODIES: list[tuple[int, dict[str, object]]] = [
    (0, {"messages": TALK, "tools": TOOLS, "stream": True, "stream_options": {"include_usage": True}}),
    (0, {"messages": QUESTION, "tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False}),
    (0, {"messages": QUESTION, "logprobs": True, "top_logprobs": 2, "n": 2, "logit_bias": {"9": 1}, **SAMPLING}),
    (0, {"messages": QUESTION, "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}}),
    (0, {"messages": [*QUESTION, {"role": "assistant", "content": "A"}], "continue_final_message": True}),
    (0, {"messages": QUESTION, "chat_template_kwargs": {"enable_thinking": True}, "sampler": "entropy"}),
    (1, {"prompt": [[9, 10], [11]], "echo": True, "logprobs": 1, "max_tokens": 0}),
    (1, {"prompt": "a", "suffix": "b", "grammar": 'root ::= "H" [a-z]*', "stream": True}),
    (2, {"input": ["a", "b"], "encoding_format": "base64", "dimensions": 1}),
    (3, {"input": ITEMS, "tools": [{"type": "function", **FUNCTION}], "stream": True, "reasoning": {"effort": "low"}}),
    (3, {"input": "Hi", "instructions": "So", "text": {"format": {"type": "json_object"}}, "top_logprobs": 1}),
    (4, MESSAGE | {"stream": True}),
    (4, MESSAGE | {"tool_choice": {"type": "tool", "name": "f"}, "stop_sequences": ["x"]}),
    (5, {"messages": QUESTION, "tools": TOOLS, "think": True, "options": {"num_ctx": 3000, **SAMPLING}}),
    (6, {"prompt": "Hi", "system": "So", "context": [9], "format": "json", "keep_alive": "5m", "stream": False}),
    (7, {"input": "a b c", "truncate": True, "options": {"num_ctx": 2}}),
    (8, {"prompt": "a"}),
    (9, MESSAGE),
    (10, {"content": "é <s>", "with_pieces": True, "add_special": True, "parse_special": False}),
    (11, {"tokens": [1, 200]}),
]
ARGUMENTS = '{"a": "é\\n\\ud83d\\ude00", "n": 1}'
OBJECT = f'{{"name": "f", "arguments": {ARGUMENTS}}}'
# In the order of ToolFormat.
REPLIES = [
    f"<think>Hm</think> Hello<tool_call>\n{OBJECT}\n</tool_call>",
    f"<tool_call>\n{OBJECT}\n</tool_call>\n<tool_call>{OBJECT}",
    f'{{"name": "f", "parameters": {ARGUMENTS}}}',
    f"[TOOL_CALLS][{OBJECT}, {OBJECT}]",
    f"[TOOL_CALLS]f[CALL_ID]a1b2c3d4e[ARGS]{ARGUMENTS}",
    f"<response>So</response><|tool_call|>[{OBJECT}]",
    "Hm\n</think>\n\n<tool_call>\n<function=f>\n<parameter=a>\né\n</parameter>\n<parameter=n>\n1\n</parameter>\n"
    "</function>\n</tool_call>",
    '<|channel>thought\nHm<channel|><|tool_call>call:f{a:<|"|>é<|"|>,n:[1,{b:null}]}<tool_call|>',
    "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>commentary to=functions.f <|constrain|>json"
    f"<|message|>{ARGUMENTS}<|call|>",
]


def string_literals(file: Path) -> Iterator[str]:
    source = file.read_text()
    if file.suffix == ".py":
        constants = (node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant))
        yield from (value for value in constants if isinstance(value, str))
        return
    text = ""
    for match in re.finditer(rf"'\\?.'|(?:{PIECE})(\s*(?=R?\"))?", source, re.DOTALL):
        text += match[2] or re.sub(r"\\(.)", lambda escape: ESCAPES.get(escape[1], escape[1]), match[3] or "")
        if match[4] is None:  # no other piece follows
            yield text
            text = ""


def strings_in(*patterns: str) -> list[str]:
    files = [file for pattern in patterns for file in ROOT.glob(pattern)]
    return sorted({text for file in files for text in string_literals(file)})


def jinja() -> Iterator[str]:
    sources = ("tests/text/**/*.cpp", "tests/chat/*.*", "tests/acceptance/test_*templates.py", "src/text/builtin*.cpp")
    for text in strings_in(*sources):
        if "{%" in text or "{{" in text:
            yield text
        elif " ; " in text:
            yield from (f"{{{{ {expression.strip()} }}}}" for expression in re.split(r"\s; ", text))


def constraint() -> Iterator[str]:
    """The first character is a Source of constraint.cpp."""
    for text in strings_in("tests/text/grammar/*.cpp", "tests/chat/*.cpp"):
        if "::=" in text:
            yield f"0{text}\n@@ab"
        elif text.startswith('{"'):
            yield from (f'{kind}{text}\n@@{{"a":[1,"' for kind in ("2345" if "properties" in text else "23"))
        elif re.search(r"^\^|\\[dwsp]|[\])][*+?{]", text):
            yield f'1{text}\n@@"ab'


def api() -> Iterator[str]:
    for number, (route, body) in enumerate(BODIES):
        for form, reply in enumerate(REPLIES):
            if "tools" in body or form == number % len(REPLIES):
                yield f"{chr(ord('0') + route)}{form}{json.dumps(body, separators=(',', ':'))}\n@@{reply}</s>"
