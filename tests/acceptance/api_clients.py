"""The official clients, pointed at a server."""

import json

import anthropic
import httpx
import ollama
import openai

HTTP = httpx.Client(trust_env=False, timeout=60)


def post(server, path, body):
    return HTTP.post(server.url + path, content=body if isinstance(body, str) else json.dumps(body))


class Clients:
    """They check every answer against their own types, and never try again."""

    def __init__(self, server):
        options = {"api_key": "any", "max_retries": 0, "timeout": 60}
        self.openai = openai.OpenAI(base_url=f"{server.url}/v1", _strict_response_validation=True, **options)
        # For answers that OpenAI itself gives against its own types, such as nulls among scores.
        self.lenient_openai = openai.OpenAI(base_url=f"{server.url}/v1", **options)
        self.anthropic = anthropic.Anthropic(base_url=server.url, _strict_response_validation=True, **options)
        self.ollama = ollama.Client(server.url, timeout=60)
        self.model = self.openai.models.list().data[0].id

    def chat(self, **options):
        return self.openai.chat.completions.create(model=self.model, **options)

    def respond(self, **options):
        return self.openai.responses.create(model=self.model, **options)
