"""How to reach each limit of docs/limits.md. A case is a function of a rig and of the size to send."""

import io
import json
import pickle
import socket
import struct
import sys
import time
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import safetensors.numpy
from hub_user import REPO, VOCABULARY, WEIGHTS, WIDTH, tiny_tensors
from limit_rig import CONFIG, CONTEXT, TOKENIZER
from serve_client import encoded, on_the_wire, read_answer, until

MIB = 1 << 20
ROOT = Path(__file__).resolve().parents[2]
COMPLETIONS = "/v1/completions"


@dataclass
class Case:
    row: str
    words: str  # of the refusal
    send: Callable
    # Whether the limit itself is tried too. Some cannot be met exactly, and others would take seconds.
    tries_edge: bool = True
    figure: int | None = None  # if the table has none


def past(row, words, send, figure=None):
    return Case(row, words, send, False, figure)


def completion(**fields):
    return {"prompt": "x", "max_tokens": 1, "temperature": 0} | fields


def completing(fields):
    return lambda rig, n: rig.post(COMPLETIONS, completion(**fields(n)))


def posting(path, body):
    return lambda rig, n: rig.post(path, body(n))


def sized(size, **fields):
    body = encoded(fields | {"padding": ""})
    return body[:-2] + b"x" * (size - len(body)) + body[-2:]


def with_head(lines):
    def send(rig, n):
        with rig.serving() as client, client.send(b"GET /health HTTP/1.0\r\n" + lines(n) + b"\r\n") as connection:
            return rig.timed(lambda: read_answer(connection))

    return send


def unread_stream(rig, n):
    """The scores fill the kernel's buffers sooner."""
    body = completion(prompt=["x"] * 8, n=16, max_tokens=n // 64, logprobs=5, stream=True)
    with rig.serving() as client, socket.socket() as reader:
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        reader.connect((client.host, client.port))
        reader.sendall(on_the_wire(COMPLETIONS, body))
        while not (totals := client.status()["totals"])["failed_sequences"] and totals["finished_sequences"] < 128:
            time.sleep(0.05)
        outcome = rig.timed(lambda: read_answer(reader))
    return replace(outcome, status=400 if '"invalid_request_error"' in outcome.message else outcome.status)


def crowd(rig, n):
    with rig.serving() as client, ExitStack() as others:
        for _ in range(n - 1):
            others.enter_context(client.send(b"GET /health HTTP/1.1\r\n"))
        return rig.timed(lambda: client.call("/health"))


def full_queue(rig, n):
    endless = on_the_wire(COMPLETIONS, completion(n=16, max_tokens=-1))
    with rig.serving() as client, ExitStack() as others:
        for _ in range(n - 1):
            others.enter_context(client.send(endless))
        client.wait_until(lambda status: status["running"] + status["waiting"] >= n - 1)
        until(lambda: f"caravan_http_connections {n}\n" in client.call("/metrics").text)
        return rig.timed(
            lambda: until(lambda: client.call("/tokenize", {"content": "x"}), lambda got: got.status != 200)
        )


def two_large_bodies(rig, _):
    body = sized(8 * MIB, **completion())
    with rig.serving() as client, client.send(on_the_wire(COMPLETIONS, body)[:-1]):
        until(lambda: "caravan_http_request_memory_bytes 671" in client.call("/metrics").text)
        return rig.timed(lambda: client.call(COMPLETIONS, body))


def wide_embeddings(rig, _):
    width = 4096
    tensors = tiny_tensors()
    for name, values in tensors.items():
        shape = list(values.shape)
        shape[0 if "o_proj" in name or "down_proj" in name else -1] = width
        tensors[name] = np.ones(shape, np.float16)
    config = CONFIG | {"hidden_size": width, "head_dim": WIDTH // 2}
    changes = {WEIGHTS: safetensors.numpy.save(tensors), "config.json": config}
    return rig.post("/v1/embeddings", {"input": ["x"] * 1024}, changes)


def large_grammars(rig, _):
    """Its body alone is under the limit."""
    grammar = 'root ::= "' + "x" * 200_000 + '"'
    return rig.post(COMPLETIONS, sized(7 * MIB, **completion(grammar=grammar, n=8)))


SERVER = [
    Case("Body, plain or chunked", "body is over", posting(COMPLETIONS, lambda n: sized(n, **completion()))),
    Case("Request line and headers", "headers are over", with_head(lambda n: b"A: " + b"x" * (n - 29) + b"\r\n")),
    Case("Headers", "headers are over", with_head(lambda n: b"A: x\r\n" * n)),
    past("Tokens that a stream's reader is behind", "behind", unread_stream),
    Case("Connections", "connections", crowd),
    past("Requests running and waiting", "already holds", full_queue),
    past("Memory of one request", "its JSON", completing(lambda _: {"padding": [[]] * 100_000})),
    past("Memory of one request", "the embeddings", wide_embeddings),
    past("Memory of one request", "the grammars", large_grammars),
    past("Memory of all requests", "is full", two_large_bodies),
]


def chat(**fields):
    return {"messages": [{"role": "user", "content": "x"}], "max_tokens": 1} | fields


def with_tools(names):
    def body(n):
        return chat(tools=[{"type": "function", "function": {"name": name}} for name in names(n)])

    return posting("/v1/chat/completions", body)


def texts_of(tokens):
    return ["x" * min(1000, tokens - start) for start in range(0, tokens, 1000)]


def counted_body(size):
    frame = json.dumps(chat(padding=""), separators=(",", ":"))
    return frame[:-2].encode() + b"x" * (size - len(frame)) + b'"}'


APIS = [
    Case("JSON values in a body", "JSON values", completing(lambda n: {"padding": [0] * (n - 5)})),
    Case("`n`", "n must be", completing(lambda n: {"n": n})),
    Case("Prompts times `n`", "prompt has", completing(lambda n: {"prompt": ["x"] * n})),
    Case(
        "Prompts times `n`, with tools, a format or a grammar",
        "n times the prompts",
        completing(lambda n: {"n": n, "grammar": 'root ::= "x"'}),
    ),
    Case("Inputs to embed", "input has", posting("/v1/embeddings", lambda n: {"input": ["x"] * n})),
    past(
        "Tokens of several prompts or inputs together",
        "together",
        posting("/api/embed", lambda n: {"input": texts_of(n)}),
    ),
    Case("An input to embed", "bytes", posting("/v1/embeddings", lambda n: {"input": "x " * (n // 2) + "x" * (n % 2)})),
    Case("A text for `/tokenize`", "content has", posting("/tokenize", lambda n: {"content": "x" * n})),
    Case(
        "A text for `/tokenize` with `with_pieces`",
        "content has",
        posting("/tokenize", lambda n: {"content": "x" * n, "with_pieces": True}),
    ),
    Case("A body whose tokens are counted", "to count", posting("/v1/messages/count_tokens", counted_body)),
    past(
        "Log-probabilities in an answer",
        "log-probabilities",
        completing(lambda n: {"prompt": texts_of(n // 20 + 1), "echo": True, "logprobs": 19}),
    ),
    Case("Tokens in `logit_bias`", "members", completing(lambda n: {"logit_bias": dict.fromkeys(range(n), 1)})),
    Case("Prompt", "leaves no room", completing(lambda n: {"prompt": "x" * (n - 1)}), figure=CONTEXT),
    past("Prompt", "has about", completing(lambda _: {"prompt": "x " * (4 * MIB - 100)}), CONTEXT),
    Case("Stop strings", "stop has", completing(lambda n: {"stop": ["y"] * n})),
    Case("A stop string", "stop has", completing(lambda n: {"stop": "y" * n})),
    Case("Alternatives for a token's log-probability", "logprobs must", completing(lambda n: {"logprobs": n})),
    Case("Tools", "tools; send", with_tools(lambda n: [f"t{index}" for index in range(n)])),
    Case("A tool's name", "the name of tools[0]", with_tools(lambda n: ["t" * n])),
]


def grammar(rule, **fields):
    return completing(lambda n: {"grammar": "root ::= " + rule(n), **fields})


def schema(make):
    return completing(lambda n: {"json_schema": make(n)})


def pattern(make):
    return schema(lambda n: {"type": "string", "pattern": make(n)})


def chain_of_references(n):
    links = {str(index): {"$ref": f"#/$defs/{index + 1}"} for index in range(1, n)}
    return {"$ref": "#/$defs/1", "$defs": links | {str(n): {"type": "null"}}}


def many_patterns(count, make):
    return schema(lambda _: {"prefixItems": [{"pattern": make(index)} for index in range(count)]})


def schema_file(rig, n):
    return rig.call("run", rig.model(), "x", "--schema", rig.file("schema.json", n))


EVER_DEEPER = "".join(f'r{index} ")"\nr{index} ::= ' for index in range(200)) + '"(" root | ""'
GRAMMARS = [
    Case("A grammar's text", "too large", grammar(lambda n: '"x"'.ljust(n - 9))),
    past("A grammar's elements", "too large", grammar(lambda n: '"' + "x" * n + '"')),
    Case("Nesting of a grammar's groups", "nested", grammar(lambda n: "(" * n + '"x"' + ")" * n)),
    Case("A count of repetitions", "expected a number", grammar(lambda n: f'"x"{{{n}}}')),
    Case("Tokens, or ranges of them, that a grammar names", "are named", grammar(lambda n: "<[1]>" * n)),
    past(
        "Memory to follow a grammar",
        "MiB of memory",
        grammar(lambda _: EVER_DEEPER, max_tokens=-1, logit_bias={VOCABULARY.index("("): 100}),
    ),
    past(
        "Steps to follow a grammar for one token",
        "steps for one token",
        grammar(lambda _: " | ".join(f"[\\x{1 + index % 120:02x}-\\x7f] ." for index in range(9000))),
    ),
    Case("Subschemas", "parts", schema(lambda n: {"prefixItems": [{}] * (n - 1)}), False),
    Case(
        "Alternatives for one value", "alternatives", schema(lambda n: {"anyOf": [{"minItems": i} for i in range(n)]})
    ),
    Case("References or unions in a row", "in a row", schema(chain_of_references)),
    past("Steps to compile a schema", "steps", many_patterns(400, lambda index: f"a[ab]{{9}}{index}$")),
    past(
        "Terms of a schema's patterns and bounds",
        "terms",
        many_patterns(99, lambda index: f"^{index:04}" + "x" * 4000 + f"{index}$"),
    ),
    Case("A pattern", "longer than", pattern(lambda n: "^" + "x" * (n - 2) + "$")),
    past("States of a pattern", "states", pattern(lambda _: "^(a{9999}){9999}$")),
    Case("Nesting of a pattern's groups", "nested", pattern(lambda n: "(" * n + "x" + ")" * n)),
    past("A pattern's groups with anchors or lookaheads", "anchors", pattern(lambda n: "(^)" * n)),
    past("A `--schema` file", "larger than", schema_file),
]


def template(source):
    def send(rig, n):
        file = rig.file("template.jinja", source(n))
        return rig.call(
            "tokenize", rig.model(), "--chat", "--chat-template", file, stdin={"messages": chat()["messages"]}
        )

    return send


def looping(times, start, step):
    return f"{{% set s = namespace(a={start}) %}}{{% for i in range({times}) %}}{{% set s.a = {step} %}}{{% endfor %}}x"


TEMPLATES = [
    Case("A template's source", "limit", template(lambda n: "{{ 1 }}".ljust(n))),
    Case("A name in a template", "a name is longer", template(lambda n: "x{{ " + "a" * n + " }}")),
    Case(
        "Nesting of tags and brackets",
        "tags and brackets",
        template(lambda n: "{{ " + "(" * (n - 2) + "1" + ")" * (n - 2) + " }}"),
    ),
    Case("Operations chained in one expression", "operations", template(lambda n: "{{ 1" + " + 1" * n + " }}")),
    Case("Nesting of lists and dicts", "lists and dicts", template(lambda n: looping(n, 1, "[s.a]"))),
    past("Depth while rendering", "macro calls", template(lambda _: "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}")),
    past(
        "Steps in a render",
        "steps",
        template(lambda _: "{% for j in range(9999) %}" + looping(9999, 1, "i + j") + "{% endfor %}"),
    ),
    past("The output, or any one string", "longer than", template(lambda _: looping(99, "'x'", "s.a + s.a"))),
    past("Values held at once", "of memory", template(lambda _: looping(999, [], "s.a + ['x' * 999 * 999]"))),
    Case("Items in a `range`", "a range", template(lambda n: f"{{{{ range({n}) | length }}}}")),
]


def tokenizer(changes, text="ab"):
    return lambda rig, n: rig.call("tokenize", rig.model({"tokenizer.json": TOKENIZER | changes(n)}), stdin=text)


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def normalizers(stages):
    return {"normalizer": {"type": "Sequence", "normalizers": stages}}


def splitting(regex):
    return {"pre_tokenizer": {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated", "invert": False}}


def word_piece(n):
    return {"model": {"type": "WordPiece", "vocab": {"?": 0}, "unk_token": "?", "max_input_chars_per_word": n}}


def swelling(n):
    return {"type": "Replace", "pattern": {"String": "a"}, "content": "a" * n}


def byte_levels(n):
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "ByteLevel"}] * n}}


def only_token(spelling, number):
    return {"model": {"vocab": {spelling: number}, "merges": []}, "added_tokens": []}


TOKENIZERS = [
    past("A text once normalized", "once normalized", tokenizer(lambda _: normalizers([swelling(64)]), "a" * 2 * MIB)),
    past(
        "Growth of a text by normalizers, or of a token by decoders",
        "normalizers make",
        tokenizer(lambda _: normalizers([swelling(64)] * 3)),
    ),
    Case("What `Prepend` or `Replace` puts in", "'content' has", tokenizer(lambda n: normalizers([swelling(n)]))),
    Case("`ByteLevel` and `Metaspace` pre-tokenizers", "or Metaspace", tokenizer(byte_levels)),
    Case("A tokenizer's pattern", "has a pattern of", tokenizer(lambda n: splitting("a" * n))),
    Case("A token", "a token has", tokenizer(lambda n: only_token("a" * n, 0))),
    Case("Unused ids below the highest", "may be unused", tokenizer(lambda n: only_token("a", n))),
    past(
        "Steps for one match of a tokenizer's pattern",
        "steps",
        tokenizer(lambda _: splitting("(a|aa)+$"), "a" * 999 + "b"),
        10_100_000,
    ),
    past("Memory for one such match", "of memory", tokenizer(lambda _: splitting(r"(?:\p{L}\p{M}*)+"), "a" * 8 * MIB)),
    past("A tokenizer's file", "larger than", lambda rig, n: rig.call("tokenize", rig.model({"tokenizer.json": n}))),
    past(
        "Tokens of a tokenizer",
        "out of range",
        tokenizer(lambda n: {"model": TOKENIZER["model"] | {"vocab": TOKENIZER["model"]["vocab"] | {"zz": n - 1}}}),
    ),
    Case("Nesting in `tokenizer.json`", "nested", tokenizer(lambda n: {"other": nested(n - 1)})),
    Case(
        "Keys of its objects, other than the vocabulary",
        "keys",
        tokenizer(lambda n: {"other": dict.fromkeys(range(n))}),
    ),
    Case(
        "Normalizers, pre-tokenizers or decoders", "declares", tokenizer(lambda n: normalizers([{"type": "NFC"}] * n))
    ),
    Case("WordPiece's `max_input_chars_per_word`", "is over", tokenizer(word_piece)),
]


def config(changes):
    return lambda rig, n: rig.run(rig.model({"config.json": CONFIG | changes(n)}))


def gguf_with_axes(rig, n):
    tensor = struct.pack(f"<Q1sI{n}QIQ", 1, b"t", n, *[1] * n, 0, 0)
    return rig.run(rig.file("model.gguf", struct.pack("<4sIQQ", b"GGUF", 3, 1, 0) + tensor + bytes(64)))


def pickled(value):
    """Without its frame, to be part of another pickle."""
    return pickle.dumps(value, 2)[2:-1]


def pickled_tensor(axes=1):
    storage = b"(" + pickled("storage") + b"ctorch\nHalfStorage\n" + pickled("0") + pickled("cpu") + b"K\1tQ"
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + b"K\0" + pickled((1,) * axes) * 2 + b"\x89}tR"


def pickled_dict(name, value, more=b""):
    return b"}(" + pickled(name) + value + more + b"u"


def checkpoint(content):
    def send(rig, n):
        with zipfile.ZipFile(archive := io.BytesIO(), "w") as out:
            out.writestr("m/data.pkl", b"\x80\2" + content(n) + b".")
            out.writestr("m/data/0", bytes(2))
        return rig.run(rig.model({WEIGHTS: None, "pytorch_model.bin": archive.getvalue()}))

    return send


def with_model_args(n):
    arguments = pickled("model_args") + pickled({str(index): 1 for index in range(n)})
    return pickled_dict("model", pickled_dict("t", pickled_tensor()), arguments)


FILES = [
    past("Any other JSON file", "larger than", lambda rig, n: rig.run(rig.model({"config.json": n}))),
    past("Values in a JSON file, header or input", "JSON values", config(lambda n: {"other": [{"a": "b"}] * (n // 2)})),
    Case("Nesting of JSON, also in a request", "nested", config(lambda n: {"other": nested(n - 1)})),
    past("Memory for a header or a pickle", "of memory", checkpoint(lambda _: b"(" + b"N" * 9_000_000)),
    Case("Axes of a GGUF tensor", "axes", gguf_with_axes),
    Case(
        "Tensors in a PyTorch checkpoint",
        "the limit of",
        checkpoint(lambda n: pickled_dict("t", pickled_tensor(), b"NN" * (n - 1))),
    ),
    Case("Arguments of a pickled call", "arguments", checkpoint(lambda n: b"ctorch\nSize\n(" + b"N" * n + b"tR")),
    Case("Axes of a PyTorch tensor", "axes", checkpoint(lambda n: pickled_dict("t", pickled_tensor(n)))),
    Case("A name in a PyTorch checkpoint", "a name of", checkpoint(lambda n: pickled_dict("t" * n, pickled_tensor()))),
    Case("A checkpoint's `model_args`", "model_args", checkpoint(with_model_args)),
]


def size(row, key, **more):
    return Case(row, "must be from 1 to", config(lambda n: more | {key: n}))


DELTA_RULE = {"model_type": "qwen3_5_text", "num_hidden_layers": 4, "num_key_value_heads": 2, "linear_num_key_heads": 1}
MODELS = [
    size("Layers", "num_hidden_layers"),
    size("Heads", "num_attention_heads", head_dim=64),
    size("Size of a head", "head_dim"),
    size("Experts", "num_local_experts", model_type="mixtral", num_experts_per_tok=2, num_key_value_heads=2),
    size("Width, and channels of a feed-forward", "hidden_size", head_dim=64),
    size("Rows of the embedding", "vocab_size"),
    size("Trained context", "max_position_embeddings"),
    size("A delta rule's value heads for each key head", "linear_num_value_heads", **DELTA_RULE),
    size("Length of a delta rule's convolution", "linear_conv_kernel_dim", **DELTA_RULE),
    size("An encoder's token types", "type_vocab_size", model_type="bert", architectures=["BertModel"]),
    past(
        "Memory of a model",
        "does not fit",
        lambda rig, _: rig.call("run", rig.model(), "x", "--max-memory", "8M"),
        8 * MIB,
    ),
]


def pulling(part, answers):
    def send(rig, n):
        user = rig.start_hub()
        user.hub.refused_part, user.hub.refusals = part, answers(f"{user.hub.url}/api/models/{REPO}{part}", n)
        return rig.watch(rig.binary, "pull", REPO, **user.env)

    return send


DOWNLOADS = [
    Case(
        "Redirects of one request",
        "redirects",
        pulling("/revision/main", lambda url, n: [(302, {"Location": url})] * n),
    ),
    past("A page of a listing", "is over", pulling("/tree/", lambda _, n: [(200, {}, bytes(n))])),
    past(
        "Pages of a listing",
        "pages",
        pulling("/tree/", lambda url, n: [(200, {"Link": f'<{url}>; rel="next"'}, b"[]")] * n),
    ),
]


def flag(command, name, *more):
    """A value that passes meets a model that is not there."""
    return Case(f"`{name}`", name, lambda rig, n: rig.call(command, rig.scratch / "absent.gguf", name, n, *more))


def python_workers(rig, n):
    """None is an address, so nothing would be called."""
    script = f"import caravan; caravan.Model({str(rig.model())!r}, workers=[':'] * {n})"
    library = str(Path(rig.binary).with_name("libcaravan.so"))
    return rig.watch(sys.executable, "-S", "-c", script, PYTHONPATH=str(ROOT / "python"), CARAVAN_LIBRARY=library)


PROGRAMS = [
    past("Standard input", "larger than", lambda rig, n: rig.call("tokenize", rig.model(), stdin=n)),
    past(
        "A file for `eval`", "larger than", lambda rig, n: rig.call("eval", rig.model(), "--text", rig.file("text", n))
    ),
    flag("bench", "--threads"),
    flag("bench", "--context"),
    flag("bench", "--batch"),
    flag("serve", "--parallel", "--port", 0),
    flag("bench", "--repeat"),
    Case("`workers` as a list", "workers has", python_workers),
]

CASES = SERVER + APIS + GRAMMARS + TEMPLATES + TOKENIZERS + FILES + MODELS + DOWNLOADS + PROGRAMS

# Rows that another test crosses, most of them with a shorter time than the program's.
SLOW_CLIENT = ("server/http_server_test.cpp", "GivesUpOnAClientThatIsIdleOrSlow")
ELSEWHERE = {
    "Time to send the headers": SLOW_CLIENT,
    "Time to send the body": SLOW_CLIENT,
    "Idle connection": SLOW_CLIENT,
    "A client that takes none of its answer": ("server/http_server_test.cpp", "GivesUpOnAClientThatStopsReading"),
    "A text to tokenize": ("text/tokenizer_test.cpp", "RefusesTextPastItsLimit"),
    "Tries again without progress": (
        "acceptance/test_hub.py",
        "test_a_connection_that_keeps_failing_is_resumed_by_the_next_try",
    ),
    "A wait that the hub asks for": ("acceptance/test_hub.py", "test_a_refusal_says_what_to_do_and_blocks_nothing"),
    "Size of a download": ("acceptance/test_hub.py", "test_disk_space_is_checked_first"),
    "A worker's silence": ("acceptance/test_cluster_faults.py", "an_answer_survives"),
    "A worker's time for one sublayer": ("acceptance/test_cluster_faults.py", "a_stuck_worker_is_dropped"),
    "A GPU's time for one submission": ("acceptance/test_gpu_faults.py", "test_a_gpu_that_fails_in_mid_answer"),
}
