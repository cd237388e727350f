#pragma once

#include <string>
#include <vector>

// Qwen3.5's, Gemma 4's and gpt-oss's formats, in templates that are as awkward as theirs.
namespace caravan {

inline const std::string kQwen =
    "{{ tools | tojson }}{% for m in messages %}{{ m.role }}:{% if m.role == 'assistant' %}"
    "<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}{{ m.content }}"
    "{% for c in m.tool_calls %}{{ '\\n' * (loop.first + 1) if m.content or not loop.first }}"
    "<tool_call>\n<function={{ c.function.name }}>\n{% for k, v in c.function.arguments | items %}<parameter={{ k }}>\n"
    "{{ v | tojson if v is iterable and v is not string else v }}\n</parameter>\n{% endfor %}</function>\n</tool_call>"
    "{% endfor %}<|end|>{% endfor %}{{ 'assistant:<think>\\n' }}";

inline const std::string kGemma =
    R"({% macro put(v) %}{% if v is string %}<|"|>{{ v }}<|"|>{% elif v is mapping %}{{ '{' }})"
    "{% for k, x in v | dictsort %}{{ k }}:{{ put(x) }}{{ ',' if not loop.last }}{% endfor %}}"
    "{% elif v is iterable %}[{% for x in v %}{{ put(x) }}{{ ',' if not loop.last }}{% endfor %}]"
    "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}{{ tools | tojson }}"
    "{% for m in messages %}<|turn>{{ m.role | replace('assistant', 'model') }}\n"
    "{% if m.reasoning_content %}<|channel>thought\n{{ m.reasoning_content }}\n<channel|>{% endif %}"
    "{% for c in m.tool_calls %}<|tool_call>call:{{ c.function.name }}{{ put(c.function.arguments) }}<tool_call|>"
    "{% endfor %}"
    "{% for r in m.tool_responses %}<|tool_response>response:{{ r.name }}={{ r.response }};"
    "{% endfor %}{{ m.content }}<turn|>{% endfor %}<|turn>model\n"
    "{% if not enable_thinking %}<|channel>thought\n<channel|>{% endif %}";

inline const std::string kHarmony =
    "{{ reasoning_effort }}{% for t in tools or [] %}{{ '// ' + t.function.description }}{% endfor %}"
    "{% for m in messages %}{% if m.tool_calls %}{% set f = m.tool_calls[0].function %}"
    "{{ raise_exception('not both') if m.content and m.thinking }}"
    "{% if m.thinking %}<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}<|end|>{% endif %}"
    "<|start|>assistant to=functions.{{ f.name }}<|channel|>commentary json<|message|>{{ f.arguments | tojson "
    "}}<|call|>"
    "{% else %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant{% endif %}";

inline const std::vector<std::string> kGemmaTags = {"<|turn>",      "<turn|>",      "<|channel>", "<channel|>",
                                                    "<|tool_call>", "<tool_call|>", "<|\"|>",     "<|tool_response>"};
inline const std::vector<std::string> kHarmonyTags = {"<|start|>",   "<|channel|>", "<|constrain|>",
                                                      "<|message|>", "<|call|>",    "<|return|>"};

}  // namespace caravan
