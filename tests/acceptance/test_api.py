"""The official clients and LangChain against a real model, with transformers as the judge of its numbers."""

from typing import Literal

import anthropic
import numpy as np
import ollama
import openai
import pydantic
import pytest
import torch
import transformers
from api_clients import Clients, post
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from serving import serving

# The client calls text completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

CONTEXT = 1024
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
TEXT = "The café in Paris sells"
LONG = "one two three " * 400
# The answer to QUESTION is seven tokens and the end token.
GREEDY = {"temperature": 0, "max_tokens": 8}
OPTIONS = {"temperature": 0, "num_predict": 8}


class Weather(pydantic.BaseModel):
    """Gives the weather."""

    city: Literal["Paris", "Rome"]


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    tame: bool


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]


class Home(pydantic.BaseModel):
    """Its schema has $ref, $defs, anyOf and const."""

    pet: Cat | Dog


@pytest.fixture(scope="module")
def server(caravan, smollm):
    flags = ["--quantize", "none", "--context", CONTEXT]
    with serving(caravan.binary, smollm, *flags, env=caravan.environment) as running:
        yield running


@pytest.fixture(scope="module")
def api(server):
    return Clients(server)


class Reference:
    def __init__(self, folder):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        self.prompt = self.chat_ids(QUESTION)
        self.reply = self.greedy(self.prompt)
        self.answer = self.tokenizer.decode(self.reply)

    def chat_ids(self, messages, continues=False):
        options = {"add_generation_prompt": not continues, "continue_final_message": continues}
        return self.tokenizer.encode(self.tokenizer.apply_chat_template(messages, tokenize=False, **options))

    def greedy(self, ids, count=8):
        made = self.model.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=count)[0, len(ids) :].tolist()
        return [token for token in made if token != self.tokenizer.eos_token_id]

    @torch.no_grad()
    def logprobs(self, ids):
        return self.model(torch.tensor([ids])).logits[0].log_softmax(-1)

    @torch.no_grad()
    def embedding(self, text):
        ids = self.tokenizer.encode(text, split_special_tokens=True)
        mean = self.model.model(torch.tensor([ids])).last_hidden_state[0].mean(0)
        return (mean / mean.norm()).numpy()


@pytest.fixture(scope="module")
def reference(smollm):
    return Reference(smollm)


def test_openai_chat_whole_and_streamed(api, reference):
    whole = api.chat(messages=QUESTION, **GREEDY)
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (reference.answer, "stop")
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (len(reference.prompt), 8)

    options = {"stream_options": {"include_usage": True}, **GREEDY}
    with api.openai.chat.completions.stream(model=api.model, messages=QUESTION, **options) as stream:
        chunks = [event.chunk for event in stream if event.type == "chunk"]
        message = stream.current_completion_snapshot.choices[0].message
    assert (message.role, message.content) == ("assistant", reference.answer)
    assert len({chunk.id for chunk in chunks}) == 1
    last, cached = chunks[-1], chunks[-1].usage.prompt_tokens_details.cached_tokens
    assert last.choices == []
    assert 0 < cached < len(reference.prompt)
    timings = chunks[-2].timings
    assert [timings[f"{name}_n"] for name in ("cache", "prompt", "predicted")] == [
        cached,
        len(reference.prompt) - cached,
        8,
    ]
    assert min(timings["prompt_per_second"], timings["predicted_per_second"]) > 0
    assert last.timings == timings


def test_choices_take_consecutive_seeds_and_no_seed_is_a_fresh_one(api):
    def texts(**options):
        wild = {"temperature": 100, "max_tokens": 5, "top_p": 1, "extra_body": {"top_k": 0, "min_p": 0}}
        return [choice.message.content for choice in api.chat(messages=QUESTION, **wild, **options).choices]

    three = texts(n=3, seed=7)
    assert len(set(three)) == 3
    assert texts(seed=8) == three[1:2]
    assert texts() != texts()


def test_sampler_fields_and_stops_take_effect(api, reference):
    def text(**options):
        return api.chat(messages=QUESTION, **{"max_tokens": 8} | options).choices[0].message.content

    for narrow in ({"top_k": 1}, {"min_p": 1}, {"top_p": 0}):
        assert text(temperature=50, extra_body=narrow) == reference.answer
    assert text(temperature=0, extra_body={"repeat_penalty": 100}) != reference.answer
    assert text(temperature=0, logit_bias={str(reference.tokenizer.encode("x")[0]): 100}) == "x" * 8
    assert text(temperature=0, stop="al of F") == reference.answer.split("al of F")[0] != reference.answer


def test_a_sampler_that_we_lack_draws_a_warning(api, server):
    def warning(**extra):
        create = api.openai.chat.completions.with_raw_response.create
        return create(model=api.model, messages=QUESTION, max_tokens=1, extra_body=extra).headers.get(
            "x-caravan-warning"
        )

    assert warning(mirostat=0, mirostat_tau=5, typical_p=1, dry_multiplier=0, unheard_of=[1]) is None
    assert warning(mirostat=2, xtc_probability=0.5).count("is not supported") == 2
    assert "mirostat is not supported" in server.log()
    api.ollama.generate(api.model, "Hi", options={"num_predict": 1, "tfs_z": 0.5})
    assert "options.tfs_z is not supported" in server.log()


def test_chat_logprobs_equal_transformers(api, reference):
    expected = reference.logprobs(reference.prompt + reference.reply)[len(reference.prompt) - 1 : -1]
    options = {"logprobs": True, "top_logprobs": 3}
    whole = api.chat(messages=QUESTION, **GREEDY, **options).choices[0].logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in whole).decode() == reference.answer
    best = [[other.logprob for other in entry.top_logprobs] for entry in whole]
    np.testing.assert_allclose(best, expected.topk(3).values, atol=0.05)
    assert [entry.logprob for entry in whole] == [row[0] for row in best]

    with api.openai.chat.completions.stream(model=api.model, messages=QUESTION, n=2, **GREEDY, **options) as stream:
        list(stream)
        assert [choice.logprobs.content for choice in stream.current_completion_snapshot.choices] == [whole, whole]
    lines = api.ollama.chat(api.model, QUESTION, options=OPTIONS, stream=True, **options)
    assert [entry.logprob for line in lines for entry in line.logprobs or []] == [row[0] for row in best]
    response = api.respond(input=QUESTION, temperature=0, max_output_tokens=8, top_logprobs=3)
    assert [entry.logprob for entry in response.output[0].content[0].logprobs] == [row[0] for row in best]


def test_completions_of_each_form_of_prompt(api, reference):
    ids, other = reference.tokenizer.encode(TEXT), reference.tokenizer.encode("One, two,")
    first, second = (reference.tokenizer.decode(reference.greedy(prompt, 3)) for prompt in (ids, other))
    options = {"model": api.model, "temperature": 0, "max_tokens": 3}
    create = api.lenient_openai.completions.create
    for prompt in (TEXT, ids):
        assert create(prompt=prompt, echo=True, **options).choices[0].text == TEXT + first
    for prompts in ([TEXT, "One, two,"], [ids, other]):
        made = create(prompt=prompts, n=2, **options)
        assert [(choice.index, choice.text) for choice in made.choices] == list(enumerate([first] * 2 + [second] * 2))
        assert (made.usage.prompt_tokens, made.usage.completion_tokens) == (len(ids + other), 12)
    chunks = [chunk.choices[0] for chunk in create(prompt=TEXT, stream=True, **options)]
    assert ("".join(chunk.text for chunk in chunks), chunks[-1].finish_reason) == (first, "length")
    with pytest.raises(openai.BadRequestError, match="suffix"):
        create(prompt="def f(", suffix="): pass", **options)


@pytest.mark.parametrize("count", [0, 2])
def test_echoed_logprobs_equal_transformers(api, reference, count):
    ids = reference.tokenizer.encode(TEXT)
    ids += reference.greedy(ids, 2)[:count]
    options = {"temperature": 0, "max_tokens": count, "echo": True, "logprobs": 1}
    choice = api.lenient_openai.completions.create(model=api.model, prompt=TEXT, **options).choices[0]
    scores, expected = choice.logprobs, reference.logprobs(ids)[:-1]
    assert "".join(scores.tokens) == choice.text == reference.tokenizer.decode(ids)
    assert scores.text_offset == [len("".join(scores.tokens[:index])) for index in range(len(ids))]
    assert (scores.token_logprobs[0], scores.top_logprobs[0]) == (None, None)
    np.testing.assert_allclose(scores.token_logprobs[1:], expected[range(len(ids) - 1), ids[1:]], atol=0.05)
    best = [max(row.values()) for row in scores.top_logprobs[1:]]
    np.testing.assert_allclose(best, expected.max(-1).values, atol=0.05)


def test_embeddings_equal_transformers(api, server, reference):
    texts = [TEXT, "It ends with <|im_end|>"]
    expected = np.array([reference.embedding(text) for text in texts])
    create = api.lenient_openai.embeddings.create
    vectors = np.float32([item.embedding for item in create(model=api.model, input=texts).data])
    np.testing.assert_allclose(vectors, expected, atol=2e-3)

    floats = api.openai.embeddings.create(model=api.model, input=TEXT, encoding_format="float")
    assert floats.usage.prompt_tokens == len(reference.tokenizer.encode(TEXT))
    np.testing.assert_array_equal(np.float32(floats.data[0].embedding), vectors[0])
    np.testing.assert_array_equal(np.float32(api.ollama.embed(api.model, texts).embeddings), vectors)
    np.testing.assert_array_equal(np.float32(api.ollama.embeddings(api.model, TEXT).embedding), vectors[0])
    for count in (7, 8, 9):
        short = create(model=api.model, input=TEXT, dimensions=count).data[0].embedding
        np.testing.assert_allclose(short, vectors[0, :count] / np.linalg.norm(vectors[0, :count]), atol=1e-6)

    options = {"base_url": f"{server.url}/v1", "api_key": "any", "check_embedding_ctx_length": False}
    np.testing.assert_array_equal(OpenAIEmbeddings(model=api.model, **options).embed_query(TEXT), vectors[0])
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        create(model=api.model, input=[[1, 2, 3]])


def test_openai_structured_output_and_grammar(api):
    parsed = api.openai.chat.completions.parse(model=api.model, messages=QUESTION, response_format=Home, seed=1)
    assert isinstance(parsed.choices[0].message.parsed, Home)
    any_object = api.chat(messages=QUESTION, response_format={"type": "json_object"}, **GREEDY)
    assert any_object.choices[0].message.content.startswith("{")
    choice = api.chat(messages=QUESTION, extra_body={"grammar": 'root ::= "Lyon" | "Nice"'}).choices[0]
    assert (choice.message.content, choice.finish_reason) in {("Lyon", "stop"), ("Nice", "stop")}

    schema = {"type": "object", "patternProperties": {"^a": {"type": "integer"}}, "if": {"required": ["a"]}}
    with pytest.raises(openai.BadRequestError, match=r"patternProperties|\bif\b"):
        api.chat(messages=QUESTION, response_format={"type": "json_schema", "json_schema": {"schema": schema}})


def test_openai_tool_round_trip(api):
    options = {"tools": [openai.pydantic_function_tool(Weather)], "temperature": 0, "parallel_tool_calls": False}
    with api.openai.chat.completions.stream(
        model=api.model, messages=QUESTION, tool_choice="required", **options
    ) as stream:
        choice = stream.get_final_completion().choices[0]
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "Weather")
    assert isinstance(call.function.parsed_arguments, Weather)

    result = {"role": "tool", "tool_call_id": call.id, "content": "Sunny"}
    after = api.chat(messages=[*QUESTION, choice.message, result], tool_choice="none", max_tokens=3, **options)
    assert after.choices[0].message.content


def test_responses(api, reference):
    options = {"model": api.model, "input": QUESTION[0]["content"], "temperature": 0}
    whole = api.openai.responses.create(max_output_tokens=8, **options)
    assert (whole.output_text, whole.status) == (reference.answer, "completed")
    with api.openai.responses.stream(max_output_tokens=8, **options) as stream:
        events = list(stream)
        final = stream.get_final_response()
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert "".join(event.delta for event in events if event.type == "response.output_text.delta") == reference.answer
    assert (final.output_text, final.usage.input_tokens) == (reference.answer, len(reference.prompt))
    assert isinstance(api.openai.responses.parse(text_format=Home, **options).output_parsed, Home)

    tool = {"type": "function", **openai.pydantic_function_tool(Weather)["function"]}
    forced = {"tools": [tool, {"type": "web_search"}], "tool_choice": {"type": "function", "name": "Weather"}}
    with api.openai.responses.stream(**forced, **options) as stream:
        [call] = stream.get_final_response().output
    assert Weather.model_validate_json(call.arguments)

    with api.openai.responses.stream(max_output_tokens=2, **options) as stream:
        assert stream.get_final_response().incomplete_details.reason == "max_output_tokens"
    assert api.respond(input=[]).output == []
    with pytest.raises(openai.BadRequestError, match="previous_response_id"):
        api.respond(input="Hi", previous_response_id="resp_1")


def test_anthropic_messages(api, reference):
    options = {"model": api.model, "messages": QUESTION, "max_tokens": 8, "extra_body": {"temperature": 0}}
    whole = api.anthropic.messages.create(**options)
    assert ([block.text for block in whole.content], whole.stop_reason) == ([reference.answer], "end_turn")
    with api.anthropic.messages.stream(**options) as stream:
        assert "".join(stream.text_stream) == reference.answer
        usage = stream.get_final_message().usage
    assert (usage.input_tokens + usage.cache_read_input_tokens, usage.output_tokens) == (len(reference.prompt), 8)
    counted = api.anthropic.beta.messages.count_tokens(model=api.model, messages=QUESTION)
    assert counted.input_tokens == len(reference.prompt)
    stopped = api.anthropic.messages.create(stop_sequences=["zzz", " of"], **options)
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", " of")

    begun = [*QUESTION, {"role": "assistant", "content": "Everybody knows that it is"}]
    expected = reference.tokenizer.decode(reference.greedy(reference.chat_ids(begun, continues=True), 3))
    assert api.anthropic.messages.create(**options | {"messages": begun, "max_tokens": 3}).content[0].text == expected


def test_anthropic_tools_and_structured_output(api):
    options = {"model": api.model, "messages": QUESTION, "max_tokens": 60, "extra_body": {"temperature": 0}}
    function = openai.pydantic_function_tool(Weather)["function"]
    tools = [{"name": "Weather", "description": function["description"], "input_schema": function["parameters"]}]
    forced = {"type": "tool", "name": "Weather"}
    with api.anthropic.messages.stream(tools=tools, tool_choice=forced, **options) as stream:
        message = stream.get_final_message()
    assert ([block.name for block in message.content], message.stop_reason) == (["Weather"], "tool_use")
    assert Weather.model_validate(message.content[0].input)
    assert isinstance(api.anthropic.messages.parse(output_format=Home, **options).parsed_output, Home)


def test_claude_codes_changing_lines_leave_the_prompt_as_it_is(api, reference):
    expected = len(reference.chat_ids([{"role": "system", "content": "Be brief."}, *QUESTION]))
    for turn in (1, 2):
        budgets = [f"\n<total_tokens>{1000 - used} tokens left</total_tokens>" for used in range(turn)]
        texts = [f"x-anthropic-billing-header: cc_version=2; cch={turn}a;", "Be brief.", *budgets]
        system = [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}} for text in texts]
        usage = api.anthropic.messages.create(model=api.model, system=system, messages=QUESTION, max_tokens=1).usage
        assert usage.input_tokens + usage.cache_read_input_tokens == expected
    assert usage.cache_read_input_tokens > expected / 2


def test_ollama_chat_and_generate(api, reference):
    whole = api.ollama.chat(api.model, QUESTION, options=OPTIONS | {"num_ctx": 8192, "num_gpu": 1})
    assert (whole.message.content, whole.done_reason) == (reference.answer, "stop")
    assert (whole.prompt_eval_count, whole.eval_count) == (len(reference.prompt), 8)
    assert whole.total_duration > whole.eval_duration > 0
    lines = list(api.ollama.chat(api.model, QUESTION, options=OPTIONS, stream=True))
    assert "".join(line.message.content for line in lines) == reference.answer
    assert [line.done for line in lines] == [False] * 7 + [True]
    assert Home.model_validate_json(
        api.ollama.chat(api.model, QUESTION, format=Home.model_json_schema()).message.content
    )

    end = reference.tokenizer.eos_token_id
    first = api.ollama.generate(api.model, QUESTION[0]["content"], options=OPTIONS)
    assert (first.response, first.context) == (reference.answer, reference.prompt + reference.reply + [end])
    second = api.ollama.generate(api.model, "Why?", context=first.context, options={"num_predict": 1})
    assert second.context[:-1] == first.context + reference.chat_ids([{"role": "user", "content": "Why?"}])
    raw = api.ollama.generate(api.model, reference.tokenizer.decode(reference.prompt), raw=True, options=OPTIONS)
    assert raw.response == reference.answer

    small = {"temperature": 0, "num_ctx": len(reference.prompt) + 2}
    assert api.ollama.chat(api.model, QUESTION, options=small).eval_count == 2


def test_langchain(api, server, reference):
    model = ChatOpenAI(model=api.model, base_url=f"{server.url}/v1", api_key="any", temperature=0, max_retries=0)
    reply = model.invoke(QUESTION, max_tokens=8)
    assert (reply.content, reply.usage_metadata["input_tokens"]) == (reference.answer, len(reference.prompt))
    assert "".join(chunk.content for chunk in model.stream(QUESTION, max_tokens=8)) == reference.answer
    assert isinstance(model.with_structured_output(Home).invoke(QUESTION), Home)
    first, *rest = model.bind_tools([Weather], tool_choice="Weather", strict=True).stream(QUESTION)
    [call] = sum(rest, first).tool_calls
    assert Weather.model_validate(call["args"])
    with pytest.raises(openai.BadRequestError, match="no room for a reply"):
        model.invoke(LONG)


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_longer_than_the_context_gets_400_with_both_counts(api, reference, stream):
    messages = [{"role": "user", "content": LONG}]
    counts = rf"\b{len(reference.chat_ids(messages))}\b.*\b{CONTEXT}\b"
    with pytest.raises(openai.BadRequestError, match=counts) as caught:
        api.chat(messages=messages, stream=stream)
    assert caught.value.code == "context_length_exceeded"
    with pytest.raises(openai.BadRequestError, match=counts):
        api.respond(input=LONG, stream=stream)
    with pytest.raises(anthropic.BadRequestError, match=f"prompt is too long.*{counts}"):
        api.anthropic.messages.create(model=api.model, messages=messages, max_tokens=1, stream=stream)
    with pytest.raises(ollama.ResponseError, match=f"{counts}.*status code: 400"):
        list(api.ollama.chat(api.model, messages, stream=stream))


def test_an_unknown_model_or_a_path_gets_404(api, smollm):
    for name in ("no-such-model", str(smollm)):
        with pytest.raises(openai.NotFoundError, match="not found") as caught:
            api.openai.chat.completions.create(model=name, messages=QUESTION)
        assert caught.value.code == "model_not_found"
        with pytest.raises(anthropic.NotFoundError, match="not found") as caught:
            api.anthropic.messages.create(model=name, messages=QUESTION, max_tokens=1)
        assert caught.value.body["error"]["type"] == "not_found_error"
        with pytest.raises(ollama.ResponseError, match="status code: 404"):
            api.ollama.show(name)


def test_a_model_that_cannot_load_gets_500_and_no_retry(caravan, api):
    with serving(caravan.binary, "--quantize", "none", "--max-memory", "200M", env=caravan.environment) as small:
        failed = post(small, "/v1/completions", {"model": api.model, "prompt": "ab", "stream": True})
    assert (failed.status_code, failed.headers.get("x-should-retry")) == (500, "false"), failed.text


def test_content_as_parts_null_or_absent(api, reference):
    parts = [{"role": "user", "content": [{"type": "text", "text": QUESTION[0]["content"]}]}]
    assert api.chat(messages=parts, **GREEDY).choices[0].message.content == reference.answer
    expected = len(reference.chat_ids([*QUESTION, {"role": "assistant", "content": ""}, *QUESTION]))
    for empty in ({"content": None}, {}, {"content": []}):
        messages = [*QUESTION, {"role": "assistant", **empty}, *QUESTION]
        assert api.chat(messages=messages, max_tokens=1).usage.prompt_tokens == expected


def test_tokenize_and_detokenize(server, reference):
    text = f"{TEXT} 🐪<|im_end|>"
    ids = reference.tokenizer.encode(text)
    assert post(server, "/tokenize", {"content": text}).json() == {"tokens": ids}
    assert post(server, "/detokenize", {"tokens": ids}).json() == {"content": text}
    plain = post(server, "/tokenize", {"content": text, "parse_special": False, "with_pieces": True}).json()["tokens"]
    assert [token["id"] for token in plain] == reference.tokenizer.encode(text, split_special_tokens=True)
    pieces = [token["piece"] for token in plain]
    assert b"".join(piece.encode() if isinstance(piece, str) else bytes(piece) for piece in pieces).decode() == text
