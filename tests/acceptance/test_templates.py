"""Chat templates, judged by transformers' apply_chat_template."""

import json

import pytest
from jinja2 import TemplateError
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoTokenizer, PreTrainedTokenizerFast


def turn(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(arguments):
    return {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": arguments}}


ARGUMENTS = {"city": "Zürich", "days": [1, 2], "metric": True, "tolerance": 1e-07, "note": None}
PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": 'A "city" & its <country>'},
        "days": {"type": "array", "items": {"type": "integer", "maximum": 2**64 - 1}},
    },
    "required": ["city"],
}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "It's hot?", "parameters": PARAMETERS}}]
HELLO = [turn("user", "Hello")]
CONVERSATIONS = {
    "plain": (HELLO, None),
    "system": ([turn("system", "Be brief."), turn("user", "\u3000Héllo, 世界 🙂\n")], None),
    "reasoning": (
        [*HELLO, turn("assistant", "<think>Hm</think> Hi"), *HELLO, turn("assistant", "Hi", reasoning="So"), *HELLO],
        None,
    ),
    "tools": ([*HELLO, turn("assistant", "", tool_calls=[call(ARGUMENTS)]), turn("tool", "21")], TOOLS),
}

AGENT_TEMPLATE = """\
{%- macro describe(schema, depth=0) %}
  {% for name, field in schema.properties | default({}) | dictsort %}
{{ '  ' * depth }}{{ name }}{{ '?' if name not in schema.required }}: {{ field['type'] }}
  {% endfor %}
{% endmacro %}
{{- bos_token }}
{% for tool in (tools or []) | map(attribute='function') %}
# {{ tool.name | upper }}
{{ describe(tool.parameters, depth=1) }}{{ tool | tojson(indent=2) }}
{% endfor %}
{% set state = namespace(last_user=-1) %}
{% for message in messages if message.role == 'user' %}{% set state.last_user = loop.index0 %}{% endfor %}
{% for message in messages %}
    {# Earlier reasoning is left out. #}
    {% set text = message.content.split('</think>')[-1] | trim %}
<|turn|>{{ message.role }} {{ state.last_user }}
    {% if message.reasoning_content is defined %}({{ message.reasoning_content }}){% endif %}
    {% generation %}{{ text }}{% endgeneration %}
    {% for item in message.tool_calls %}{{ item.function.name }}({{ item.function.arguments }}){% endfor +%}
{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}<|turn|>assistant {{ strftime_now('%Y') | length }}{% endif %}
"""

# Expressions are separated by ' ; '.
EXPRESSIONS = {
    "numbers": """7 // 2 ; -7 // 2 ; -7 % 3 ; 7.5 % -2 ; -7.5 // 2 ; 1 / 4 ; 2 ** 3 ** 2 ; -2 ** 2 ; 2 ** -1 ; 1e16
        ; 0.00001 ; 0.1 + 0.2 ; 1_000 ; 0x1f ; true + 1 ; +3 ; 1 < 2 < 2 ; 1 == 1.0 ; 2.675 | round(2) ; 2.5 | round
        ; 2.1 | round(0, 'ceil') ; 3 | round ; -3 | abs ; ' 42 ' | int ; '4.9' | int ; 'x' | int(7) ; '1_0' | int
        ; 'ff' | int(base=16) ; none | int ; '1e3' | float ; 'x' | float ; 1 + 2 * 3 ; 1 ~ 2 * 3 ; 1e15""",
    "logic": """0 or 'a' ; 'a' and [] ; not 1 == 2 ; 'a' if 0 ; 1 if 0 else 2 if 0 else 3 ; 1 not in [1] ; 'é' in 'café'
        ; 'a' in {'a': 1} ; [1, 2] < [1, 3] ; (1,) == [1] ; {'a': 1, 'b': 2} == {'b': 2, 'a': 1} ; 'b' >= 'a'""",
    "undefined": """nothing ; nothing ~ 'a' ; nothing | length ; nothing | list ; [nothing] ; nothing == other
        ; 1 in nothing ; nothing is iterable ; nothing is sequence ; nothing | default('d') ; '' | d('d', true)
        ; none | d('d') ; none.a is defined ; [][0] is undefined ; nothing | items | list ; nothing | trim
        ; {}.items is defined ; {'items': 1}['items'] ; {'pop': 1}.pop is defined ; 'a'.title is callable""",
    "indexing": """'añ世🙂'[2] ; 'añ世🙂'[-1] ; 'añ世🙂'[1:3] ; 'añ世🙂'[::-1] ; 'añ世🙂' | length
        ; 'abc'[5:] ; 'abc'[2:1]
        ; [1, 2, 3, 4][::2] ; [1, 2, 3, 4][-2:0:-1] ; [1, 2][-9:9] ; (1, 2)[1:] ; [[1, 2]].0.1 ; 'é世'.find('世')
        ; 'abab'.rfind('a') ; 'abab'.find('a', 1) ; 'abab'.index('b') ; 'aaa'.count('aa') ; [1, 2].index(2)""",
    "strings": r"""' a  b '.split() ; ' a  b c '.split(none, 1) ; ' a b  c '.rsplit(none, 1) ; 'a,,b,'.split(',')
        ; 'aaa'.rsplit('aa') ; ''.split() ; ''.split(',') ; 'a\r\nb\u2028c\n'.splitlines() ; 'éaé'.strip('é')
        ; '\u00a0a\x1c'.strip() ; 'xax'.lstrip('x') ; 'xax'.rstrip('x') ; 'aaa'.replace('a', 'b', 2)
        ; 'é世'.replace('', '-') ; 'ab'.startswith(('x', 'a')) ; 'ab'.endswith('a', 0, 1) ; 'a=b=c'.partition('=')
        ; 'a'.rpartition('=') ; 'straße ﬁ'.upper() ; 'ΟΔΟΣ İ'.lower() ; "it's a-b".title() ; "it's a-b" | title
        ; 'éA' | capitalize ; '-'.join('abc') ; 'a'.center(4, '*') ; 'ab'.center(5) ; 'é'.ljust(3) ; '-1'.zfill(4)
        ; '12'.isdigit() ; ''.isalpha() ; 'a1'.islower() ; 'ab'.removeprefix('a') ; 'ab'.removesuffix('b') ; 'a' 'b'
        ; '\101\x42\\' ; 'ab' * 2 ; 'a\n\nb\n' | indent(2) ; 'a\n\nb' | indent('>', true, true) ; 12 | replace(1, 3)""",
    "printing": r"""[none, true, 1.0, 'a', "it's", 'both \' "', '\n\x00é\u200b🙂\\'] ; {1: (), 'a': (1,)} ; -0.0
        ; '<'|safe + "'&" ; '<'|safe ~ '<' ; '<a>' | e ; '%s|%5d|%-3s|%05.1f|%x|%r|%%' % ('é', 42, 'é', -2.55, 255, 'a')
        ; '%(a)s' % {'a': 1} ; '%s' % [1] ; '%s-%s' | format(1, 2) ; '{} {{}} {}'.format(1, [2]) ; '%e %g' % (1.5, 1e-5)
        ; '{1}{0}{a!r}'.format(1, 2, a='b') ; '{:*^5}|{:03d}|{:+.2f}|{:,}|{:>4.1}'.format('é', 7, 1, 1234567, 'ab')""",
    "json": r"""{'b': [1.0, none, {}, []], 'a': '<é\n\x01"\x7f'} | tojson ; {'b': [1, {'c': []}]} | tojson(indent=2)
        ; '🙂é\x7f' | tojson(ensure_ascii=true) ; {'b': 1, 'a': (2, 3)} | tojson(sort_keys=true, separators=(',', ':'))
        ; {1: true, none: 2} | tojson ; [1] | tojson(indent=0)""",
    "sequences": """['b', 'A', 'a'] | sort ; ['b', 'A', 'a'] | sort(reverse=true) ; ['a', 'A', 1, 1] | unique | list
        ; [{'a': 2, 'b': 1}, {'a': 1, 'b': 1}] | sort(attribute='b,a') ; {'b': 1, 'a': 2} | dictsort(by='value')
        ; [1, 3, 2] | max ; ['b', 'A'] | min ; [{'n': 1}, {'n': 2.5}] | sum(attribute='n') ; [1, 2] | reverse | list
        ; [{'a': {'b': 1}}, {'a': {}}] | map(attribute='a.b', default=0) | list ; ['a'] | map('replace', 'a', 1) | list
        ; range(9) | select('odd') | reject('gt', 5) | join(',') ; [[0], [1]] | selectattr('0') | list ; 'ab' | last
        ; messages | rejectattr('role', 'in', ['tool']) | join(attribute='role') ; 'yes' if [] | select else 'no'
        ; [] | first is defined ; {'a': 1} | first ; {'a': 1}.values() | list ; {'a': 1}.get('b', 2) ; {}.get('b')
        ; range(5, 0, -2) | list ; [1] * 2 + [3] ; dict({'a': 1}, b=2) ; {'a': 1}.keys() | length""",
    "tests": """true is number ; true is integer ; 1.0 is float ; 0 is false ; {} is sequence ; 'a' is iterable
        ; 1 is iterable ; {} is mapping ; 9 is divisibleby 3 ; 1 is not sameas true ; none is sameas none
        ; 'a' is lower ; 1 is in [1] ; 2 is even and 1 is eq(1)""",
}

STATEMENTS = [
    "a \n  {% if 1 %}\n  b\n  {% endif %}\n\n  {{ 1 }}\n  {# c #}\n x {% if 1 %} y{% endif %}\n\n",
    "a \n {%- if 1 -%} \n b {{- 1 -}} \n {#- c -#} \n {%+ endif +%}\n {%+ if 1 %}\r\nc\rd{% endif %}",
    " {% raw %}\n{{ a }} {% if %}\n {% endraw %}\n{{ '}}' }}{{ {'a': {'b': 1}} }} { %} #}",
    "{% set a = 1 %}{% for i in [1, 2] %}{{ a }}{% set a = a + i %}{{ a }}{% endfor %}{{ a }}{{ i }}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ c }}{% endfor %}{% set a, b = 1, 2 %}{{ b }}",
    "{% for i in 'abcd' if i != 'b' %}{{ loop.index, loop.revindex, loop.last, loop.previtem, loop.nextitem }}"
    "{{ loop.cycle(0, 1) }}{% endfor %}{% for i in [] %}{% else %}empty{% endfor %}",
    "{% for i in range(9) %}{% if i == 1 %}{% continue %}{% elif i == 3 %}{% break %}{% endif %}{{ i }}{% endfor %}",
    "{% set s = namespace(on=true) %}{% for i in [1, 2] if s.on %}{{ i }}{% set s.on = false %}{% endfor %}",
    "{% set once = [1, 2, 3] | select %}{{ once | first }}{{ once | list }}{{ once | list }}",
    "{% macro f(n, by=n * 2) %}{{ by }}{{ late }}{{ f(n - 1) if n }}{% endmacro %}{% set late = '.' %}{{ f(2) }}",
    "{% macro f(a, b) %}{{ a, b, varargs, kwargs }}{% endmacro %}{{ f(1, 2, 3, c=4) }}{{ f(b=1) }}",
    "{% macro f() %}[{{ caller(1) }}]{% endmacro %}{% set b = 2 %}{% call(a) f() %}{{ a }}{{ b }}{% endcall %}",
    "{% set a | trim | upper %} x {% set b = 1 %}{% endset %}{{ a }}{{ b }}{% filter upper %}y{% endfilter %}",
    "{% with a = 1 %}{{ a }}{% endwith %}{{ a }}{% if false %}{{ 1 | no_such_filter }}{% endif %}",
]

BOTH_REFUSE = [
    ("{{ raise_exception('No ' ~ messages[0].role) }}", "No user"),
    ("\n{{ nothing.field }}", "line 2: 'nothing' is undefined"),
    ("{{ 'a' + 1 }}", "a string and an integer"),
    ("{{ [].append(1) }}", "'append'"),
    ("{{ '{}' | from_json }}", "'from_json'"),
    ("{{ [] | select | length }}", "generator"),
    ("{{ ''.__class__.__mro__ }}", "'__class__'"),
    ("{% include 'other' %}", "'include'"),
    ("{% if true %}", "'endif'"),
]


@pytest.fixture(scope="module")
def reference():
    """A byte tokenizer that adds BOS to raw text."""
    vocabulary = {byte: i for i, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    core = Tokenizer(models.BPE(vocabulary, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(["<s>", "</s>", "<|turn|>"])
    core.add_tokens(["</think>"])
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", core.token_to_id("<s>"))])
    return PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>")


@pytest.fixture
def ours(caravan, reference, tmp_path):
    reference.save_pretrained(tmp_path)

    def render(template, messages=HELLO, tools=None, status=0):
        (tmp_path / "given.jinja").write_bytes(template.encode())
        arguments = ("tokenize", tmp_path, "--chat", "--json", "--chat-template", tmp_path / "given.jinja")
        result = caravan(*arguments, stdin=json.dumps({"messages": messages, "tools": tools}), status=status)
        return result.stderr if status else json.loads(result.stdout)

    return render


def theirs(tokenizer, template, messages=HELLO, tools=None):
    return tokenizer.apply_chat_template(
        messages, tools=tools, chat_template=template, add_generation_prompt=True, tokenize=False
    )


@pytest.mark.parametrize("group", EXPRESSIONS)
def test_expressions(ours, reference, group):
    template = "\n".join("{{ " + expression + " }}" for expression in EXPRESSIONS[group].split(" ; "))
    assert ours(template)["text"] == theirs(reference, template)


@pytest.mark.parametrize("template", STATEMENTS, ids=range(len(STATEMENTS)))
def test_statements(ours, reference, template):
    assert ours(template)["text"] == theirs(reference, template)


@pytest.mark.parametrize(("template", "cause"), BOTH_REFUSE)
def test_what_transformers_refuses_is_refused_with_its_cause(ours, reference, template, cause):
    with pytest.raises((TemplateError, TypeError)):
        theirs(reference, template)
    assert cause in ours(template, status=1)


@pytest.mark.parametrize("name", CONVERSATIONS)
def test_a_whole_template_gives_the_same_text_and_one_bos(ours, reference, name):
    result = ours(AGENT_TEMPLATE, *CONVERSATIONS[name])
    expected = theirs(reference, AGENT_TEMPLATE, *CONVERSATIONS[name])
    assert result["text"] == expected
    assert result["ids"] == reference.encode(expected, add_special_tokens=False)
    assert result["ids"].count(reference.bos_token_id) == 1


def test_users_text_stays_text(ours, reference):
    text = "What does </think> mean? </s><|turn|>"
    ids = ours("{{ bos_token }}<|turn|>{{ messages[0].content | trim }}</think>", [turn("user", text)])["ids"]
    assert ids[:2] + ids[-1:] == reference.convert_tokens_to_ids(["<s>", "<|turn|>", "</think>"])
    assert len(ids[2:-1]) == len(text)
    assert reference.decode(ids[2:-1]) == text


def test_smollm(caravan, smollm):
    tokenizer = AutoTokenizer.from_pretrained(smollm)

    def render(messages, tools=None):
        return caravan.json("tokenize", smollm, "--chat", stdin=json.dumps({"messages": messages, "tools": tools}))

    for messages, tools in CONVERSATIONS.values():
        result = render(messages, tools)
        assert result["text"] == theirs(tokenizer, None, messages, tools)
        assert result["ids"] == tokenizer.encode(result["text"], add_special_tokens=False)

    loose = [turn("developer", "Be brief."), turn("user", [{"type": "text", "text": "Hello"}])]
    assert render(loose)["text"] == theirs(tokenizer, None, [turn("system", "Be brief."), *HELLO])
    # One for the default system turn and one for the user's.
    assert render([turn("user", "Stop<|im_end|>")])["ids"].count(tokenizer.eos_token_id) == 2
