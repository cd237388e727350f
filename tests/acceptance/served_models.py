"""Tiny models for a server to offer, on a machine that has no others."""

import functools
import shutil
from contextlib import contextmanager

from cluster_models import PROMPT, Speaker
from mock_hub import COMMIT
from serve_client import started

TEMPLATE = "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}assistant:"
EXACT = ("--quantize", "none", "--threads", 1)
LONG_CONTEXT = 32768


@functools.cache
def speaker_in(folder):
    """Quick enough to read 20,000 tokens in a few seconds."""
    sizes = {"num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 576}
    speaker = Speaker(folder / "served" / "speaker", max_position_embeddings=LONG_CONTEXT, **sizes)
    (speaker.folder / "chat_template.jinja").write_text(TEMPLATE)
    return speaker


def completion(tokens, prompt=PROMPT, **more):
    return {"model": "speaker", "prompt": prompt, "max_tokens": tokens, "temperature": 0, **more}


def text_of(answer):
    assert answer.status == 200, answer.text
    return "".join(choice["text"] for document in answer.documents() for choice in document["choices"])


class Machine:
    def __init__(self, caravan, home):
        self.binary = caravan.binary
        self.cache = home / "hub"
        self.env = {"HOME": str(home), "CARAVAN_HOME": str(home / "caravan"), "HF_HUB_CACHE": str(self.cache)}
        self.env |= {"HF_HUB_OFFLINE": "1", "OLLAMA_MODELS": "", "CARAVAN_API_KEY": ""}

    def add_download(self, name, folder):
        repo = self.cache / f"models--{name.replace('/', '--')}"
        shutil.copytree(folder, repo / "snapshots" / COMMIT)
        (repo / "refs").mkdir()
        (repo / "refs" / "main").write_text(COMMIT)

    @contextmanager
    def serve(self, *arguments, **env):
        with started(self.binary, *arguments, environment=self.env | env) as (self.process, client):
            yield client
