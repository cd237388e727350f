"""Constrained output of a real model, judged by pydantic and jsonschema."""

import datetime
import enum
import ipaddress
import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

import openai
import pytest
from jsonschema import Draft202012Validator as Validator
from pydantic import BaseModel, ConfigDict, Field, HttpUrl, RootModel, create_model
from serving import serving

Short = Annotated[str, Field(max_length=12)]
Small = Annotated[int, Field(ge=0, le=120)]
Price = Annotated[float, Field(ge=0.01, le=999.99)]


class Colour(enum.StrEnum):
    RED = "red"
    GREEN = "grün"
    BLUE = 'deep "blue"'


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: Annotated[int, Field(gt=0, lt=10)]


class Dog(BaseModel):
    kind: Literal["dog"]
    barks: bool


class Chain(BaseModel):
    """Copy this: {"n": 1, "rest": {"n": 2, "rest": null}}"""

    n: Small
    rest: "Chain | None" = None


def few(item, least=0):
    return Annotated[list[item], Field(min_length=least, max_length=3)]


def model(title, /, **fields):
    return create_model(title, __config__=ConfigDict(extra="forbid"), **fields)


MODELS = [
    model("Person", name=Short, age=Small),
    model("Capital", city=str),
    model("Reading", count=int, value=float),
    model("Paint", colour=Colour, coats=Literal[1, 2, None]),
    model("Nickname", nickname=(Short | None, None), known=bool),
    model("Owner", pet=Annotated[Cat | Dog, Field(discriminator="kind")]),
    model("Kennel", dogs=few(Dog, 1)),
    Chain,
    model("Point", at=tuple[Small, bool, Short]),
    model("Score", p=Annotated[float, Field(gt=0, lt=1)], change=Annotated[int, Field(ge=-50, le=-5, multiple_of=5)]),
    model("Birthday", day=datetime.date),
    model("Meeting", start=datetime.datetime),
    model("Timer", at=datetime.time, lasts=datetime.timedelta),
    model("Record", id=uuid.UUID),
    model("Host", address=ipaddress.IPv4Address),
    model("Link", url=Annotated[HttpUrl, Field(json_schema_extra={"maxLength": 30})]),
    model("Product", code=Annotated[str, Field(pattern=r"^[A-Z]{2}-\d{3}$")], price=Price),
    model("Stock", counts=Annotated[dict[Colour, Small], Field(min_length=1, max_length=2)]),
    model("Palette", colours=set[Colour], größe=Annotated[str, Field(min_length=2, max_length=4)]),
    RootModel[few(Small | Short, 2)],
]


@pytest.fixture(scope="module")
def ask(caravan, smollm):
    with serving(caravan.binary, smollm, "--parallel", 16, env=caravan.environment) as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
        name = client.models.list().data[0].id

        def ask(schema, seed=0):
            # Unless it is shown an end, so small a model nests a recursive schema until it is cut off.
            prompt = Chain.__doc__ if "Chain" in schema.get("$defs", {}) else "Give a very short example in JSON."
            return client.chat.completions.create(
                model=name,
                messages=[{"role": "user", "content": prompt}],
                response_format={"type": "json_schema", "json_schema": {"name": "example", "schema": schema}},
                seed=seed,
                temperature=0.8,
                max_tokens=400,
            ).choices[0]

        yield ask


def test_200_seeded_generations_over_20_schemas_all_validate(ask):
    kinds = [kind for kind in MODELS for _ in range(10)]
    schemas = [kind.model_json_schema() for kind in kinds]
    with ThreadPoolExecutor(16) as pool:
        choices = list(pool.map(ask, schemas, range(200)))
    assert len(choices) == 200
    assert [choice.message.content[:80] for choice in choices if choice.finish_reason != "stop"] == []
    for kind, schema, choice in zip(kinds, schemas, choices, strict=True):
        kind.model_validate_json(choice.message.content)
        Validator(schema, format_checker=Validator.FORMAT_CHECKER).validate(json.loads(choice.message.content))
    assert len({choice.message.content for choice in choices}) > 100


def test_an_unsupported_keyword_is_a_400_that_names_it(ask):
    with pytest.raises(openai.BadRequestError, match=r"dependentRequired.*#/properties/a"):
        ask({"properties": {"a": {"dependentRequired": {"b": ["c"]}}}})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_run_answers_to_a_schema_file(caravan, smollm, tmp_path, encoding):
    paint = MODELS[3]
    path = tmp_path / "schéma.json"
    path.write_text(json.dumps(paint.model_json_schema(), indent=2, ensure_ascii=False), encoding, newline="\r\n")
    paint.model_validate_json(caravan("run", smollm, "Which paint?", "--schema", path, "--seed", 1).stdout)


def test_run_says_when_the_answer_is_cut(caravan, smollm, tmp_path):
    path = tmp_path / "schema.json"
    path.write_text('{"type": "string", "minLength": 500}')
    assert "may not fit the schema" in caravan("run", smollm, "Hi", "--schema", path, "--max-tokens", 2).stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "No such file"), ('{\n"type": }', "line 2"), ('{"items": {"if": {}}}', '"if" at #/items'), ("3", "object")],
)
def test_run_refuses_a_bad_schema_before_it_looks_for_the_model(caravan, tmp_path, text, message):
    path = tmp_path / "schema.json"
    if text is not None:
        path.write_text(text)
    error = caravan("run", tmp_path / "absent.gguf", "Hi", "--schema", path, status=1).stderr
    assert message in error
    assert "schema.json" in error
