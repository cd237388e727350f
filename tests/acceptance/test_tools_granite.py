"""A tool round trip with a real model that was trained for it. Downloads 5 GB."""

import json

from huggingface_hub import snapshot_download
from openai import OpenAI
from serving import serving

PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "get_temperature", "parameters": PARAMETERS}}]


def test_granite_calls_a_tool_twice_and_answers_from_the_results(caravan):
    folder = snapshot_download("ibm-granite/granite-3.3-2b-instruct", allow_patterns=["*.json", "*.safetensors"])
    with serving(caravan.binary, folder, "--quantize", "q4_0", "--context", 1024, env=caravan.environment) as server:
        client = OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)
        messages = [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "What is the temperature in Oslo and in Cairo?"},
        ]
        settings = {"model": client.models.list().data[0].id, "tools": TOOLS, "temperature": 0, "max_tokens": 80}

        with client.chat.completions.stream(messages=messages, **settings) as stream:
            first = stream.get_final_completion().choices[0]
        calls = first.message.tool_calls
        assert first.finish_reason == "tool_calls"
        assert not first.message.content
        assert [(call.function.name, json.loads(call.function.arguments)) for call in calls] == [
            ("get_temperature", {"city": "Oslo"}),
            ("get_temperature", {"city": "Cairo"}),
        ]
        assert calls[0].id != calls[1].id

        messages.append(first.message)
        for call, result in zip(calls, ["Oslo: 7 C", "Cairo: 34 C"], strict=True):
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        second = client.chat.completions.create(messages=messages, **settings)
        answer = second.choices[0].message
        assert not answer.tool_calls
        assert "7" in answer.content
        assert "34" in answer.content
        # The calls are replayed as the model wrote them, so at least the first prompt is not read again.
        assert second.usage.prompt_tokens_details.cached_tokens > 100
