"""Embedding models, judged by sentence-transformers, transformers, tokenizers and llama.cpp."""

import functools
import json
import random
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import gguf
import numpy as np
import ollama
import openai
import pytest
import safetensors.numpy
import tiny_encoders
import tokenizers
from caravan import InputError, Model
from caravan.llama_cpp import LLAMA_POOLING_TYPE_CLS, Llama
from cluster_nodes import SPLITS, Cluster, using
from hub_user import REPO
from huggingface_hub import snapshot_download
from posed_gpu import lavapipe
from served_models import Machine
from serving import serving
from tiny_encoders import CONTEXT, PROSE, write_modules

KINDS = ["bert", "nomic", "nomic_in_transformers_names", "qwen3"]
TEXTS = ["A camel.", "Déjà vu: the CARAVAN didn't stop in 東京!", "7 " * 140 + "z", PROSE[:250], "x"]
ODD_PARTS = [
    *"aZ7.,'#-_[]$^ \t\r\n\0\x0b\x1f\x7f\x85\xa0\xad\u200b\u200d\u2003\u2028\u3000\ufeff\ufffd\ue000",
    *"éÅİßΣςǅ\u0301\u0308\u093e\u094dก안東\u3400\uf900\U00020bb7\U0002b820あ。—€½ﬁＡ▁🚀",
    *["the", "Caravan", "unaffable", "n't", "##ing", "[SEP]", "[mask]", "[unused0]", " " * 3, "a" * 49, "ж" * 100],
]


@pytest.fixture(scope="module")
def minilm():
    wanted = ["*.json", "model.safetensors"]
    return Path(snapshot_download("sentence-transformers/all-MiniLM-L6-v2", allow_patterns=wanted))


@pytest.fixture(scope="module")
def minilm_gguf(caravan, minilm, tmp_path_factory):
    path = tmp_path_factory.mktemp("minilm") / "minilm.gguf"
    caravan("quantize", minilm, path, "--type", "f16")
    return path


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return functools.cache(lambda name: tiny_encoders.make(name, tmp_path_factory.mktemp(name)))


class Client:
    def __init__(self, server):
        self.server = server
        self.openai = openai.OpenAI(base_url=f"{server.url}/v1", api_key="any", max_retries=0)
        self.ollama = ollama.Client(server.url)

    def __call__(self, texts):
        return np.float32([item.embedding for item in self.openai.embeddings.create(model="", input=texts).data])


@pytest.fixture
def served(caravan, tmp_path):
    @contextmanager
    def serve(model, *options, env=None):
        threads = () if "--threads" in options else ("--threads", 1)
        environment = Machine(caravan, tmp_path).env | (env or {})
        with serving(caravan.binary, model, "--quantize", "none", *threads, *options, env=environment) as server:
            yield Client(server)

    return serve


def assert_alike(found, expected, cosine=0.9999):
    np.testing.assert_allclose(np.linalg.norm(found, axis=-1), 1, atol=1e-5)
    assert (np.float64(found) * expected).sum(-1).min() >= cosine


def llama_cpp_vectors(programs, path, texts):
    """From its server, since llama-embedding sometimes ends before it has printed all."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [programs / "llama-server", "-m", path, "--embeddings", "--host", "127.0.0.1", "--port", str(port)]
    process = subprocess.Popen([*command, "-t", "1", "-np", "1", "--no-warmup", "-fit", "off"])
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="any", max_retries=0)
    try:
        while process.poll() is None:
            try:
                return np.array([item.embedding for item in client.embeddings.create(model="", input=texts).data])
            except openai.APIConnectionError:
                pass
            except openai.InternalServerError as error:
                assert error.status_code == 503, error  # still loading
            time.sleep(0.02)
        pytest.fail("llama-server has ended")
    finally:
        process.kill()
        process.wait()


def test_minilm_equals_sentence_transformers(served, minilm, minilm_gguf):
    from sentence_transformers import SentenceTransformer

    expected = SentenceTransformer(str(minilm), device="cpu").encode(TEXTS)
    for model in (minilm, minilm_gguf):
        with served(model) as embed:
            assert_alike(embed(TEXTS), expected)


def test_llama_cpp_reads_our_minilm(served, llama_cpp, minilm_gguf):
    with served(minilm_gguf) as embed:
        assert_alike(embed(TEXTS), llama_cpp_vectors(llama_cpp, minilm_gguf, TEXTS))


def odd_text(seed):
    return "".join(random.Random(seed).choices(ODD_PARTS, k=6000))


def test_word_piece_equals_tokenizers(caravan, minilm, minilm_gguf):
    reference = tokenizers.Tokenizer.from_file(str(minilm / "tokenizer.json"))
    reference.no_truncation()
    text = "Well, " + PROSE + odd_text(0)
    ids = reference.encode(text, add_special_tokens=False).ids
    for model in (minilm, minilm_gguf):
        found = caravan.json("tokenize", model, stdin=text)
        assert found == {"ids": ids, "text": reference.decode(ids, skip_special_tokens=False)}


@pytest.mark.parametrize(
    "options",
    [{"lowercase": False}, {"strip_accents": False}, {"clean_text": False}, {"handle_chinese_chars": False}],
    ids=str,
)
def test_options_of_the_bert_normalizer(caravan, minilm, tmp_path, options):
    reference = tokenizers.Tokenizer.from_file(str(minilm / "tokenizer.json"))
    reference.no_truncation()
    reference.add_tokens([tokenizers.AddedToken("É", normalized=False)])
    reference.normalizer = tokenizers.normalizers.BertNormalizer(**options)
    reference.save(str(tmp_path / "tokenizer.json"))
    text = odd_text(1)
    assert caravan.json("tokenize", tmp_path, stdin=text)["ids"] == reference.encode(text, add_special_tokens=False).ids


@pytest.mark.parametrize("kind", KINDS)
def test_random_weights_equal_transformers_alone_and_in_a_batch(served, tiny, kind):
    model = tiny(kind)
    with served(model.folder) as embed:
        together = embed(TEXTS)
        np.testing.assert_allclose(together, model.vectors(TEXTS), rtol=0, atol=1e-3)
        np.testing.assert_array_equal([embed(text)[0] for text in TEXTS], together)

        long = PROSE * 3
        ids = model.tokenizer.encode(long).ids
        with pytest.raises(openai.BadRequestError, match=f"{len(ids)} tokens.*{CONTEXT}"):
            embed(long)
        cut = embed.ollama.embed("default", long, truncate=True)
        assert cut.prompt_eval_count == CONTEXT
        np.testing.assert_allclose(cut.embeddings[0], model.vector_of(ids[: CONTEXT - 1] + ids[-1:]), rtol=0, atol=1e-3)


@pytest.mark.parametrize("kind", ["bert", "nomic", "qwen3"])
def test_our_gguf_in_both_programs(caravan, served, llama_cpp, tiny, tmp_path, kind):
    model, path = tiny(kind), tmp_path / "model.gguf"
    caravan("quantize", model.folder, path, "--type", "f16")
    with served(path) as embed:
        assert_alike(embed(TEXTS), model.vectors(TEXTS))
    assert_alike(llama_cpp_vectors(llama_cpp, path, TEXTS), model.vectors(TEXTS))


def write_as_converters_do(model, path, pooling):
    """With the gguf package's names, and the vocabulary of the files that Ollama serves."""
    writer = gguf.GGUFWriter(path, "nomic-bert")
    writer.add_block_count(2)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(128)
    writer.add_feed_forward_length(256)
    writer.add_head_count(4)
    writer.add_layer_norm_eps(1e-12)
    writer.add_rope_freq_base(1000)
    writer.add_causal_attention(False)
    writer.add_pooling_type(pooling)
    spellings = [model.tokenizer.id_to_token(id) for id in range(model.tokenizer.get_vocab_size())]
    writer.add_tokenizer_model("bert")
    writer.add_token_list(spellings[:4] + [text[2:] if text[:2] == "##" else f"▁{text}" for text in spellings[4:]])
    writer.add_token_types([gguf.TokenType.CONTROL] * 4 + [gguf.TokenType.NORMAL] * (len(spellings) - 4))
    writer.add_bos_token_id(2)
    writer.add_sep_token_id(3)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.NOMIC_BERT, 2)
    for name, values in safetensors.numpy.load_file(model.folder / "model.safetensors").items():
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight", ".bias"]), values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def test_the_gguf_of_another_writer(caravan, served, tiny, tmp_path):
    write_as_converters_do(tiny("nomic"), tmp_path / "model.gguf", gguf.PoolingType.MEAN)
    with served(tmp_path / "model.gguf") as embed, served(tiny("nomic").folder) as from_folder:
        np.testing.assert_array_equal(embed(TEXTS), from_folder(TEXTS))
    write_as_converters_do(tiny("nomic"), tmp_path / "ranks.gguf", gguf.PoolingType.RANK)
    assert "reranker" in caravan("show", tmp_path / "ranks.gguf", status=1).stderr


@pytest.mark.parametrize("split", SPLITS)
def test_on_a_cluster(caravan, served, tiny, tmp_path, split):
    with Cluster(caravan, tmp_path, loopback=True) as cluster:
        options = (*using(split, cluster.add_worker("--max-disk", 0)), "--wire", "f32")
        for model in map(tiny, ["bert", "nomic"]):
            with served(model.folder, *options, env=cluster.root.environment) as embed:
                np.testing.assert_allclose(embed(TEXTS), model.vectors(TEXTS), rtol=0, atol=1e-3)
                assert split in embed.server.log()


def test_on_vulkan(served, tiny):
    with served(tiny("bert").folder, "--device", "vulkan", env=lavapipe()) as embed:
        together = embed(TEXTS)
        assert_alike(together, tiny("bert").vectors(TEXTS))
        np.testing.assert_array_equal(embed(TEXTS[1])[0], together[1])


@pytest.mark.parametrize("kind", ["bert", "qwen3"])
def test_nothing_asks_an_embedding_model_to_write(caravan, served, refusal, tiny, kind):
    folder, plainly = tiny(kind).folder, "makes embeddings"
    assert plainly in refusal(folder)
    assert plainly in caravan("run", folder, "Hello", status=1).stderr
    assert plainly in caravan("bench", folder, status=1).stderr
    assert caravan.json("show", folder)["pooling"] == tiny(kind).pooling
    with served(folder) as client:
        with pytest.raises(openai.BadRequestError, match=plainly):
            client.openai.chat.completions.create(model="", messages=[{"role": "user", "content": "Hello"}])
        with pytest.raises(ollama.ResponseError, match=plainly):
            client.ollama.generate("default", "Hello")
        assert client.ollama.show("default").capabilities == ["embedding"]
        assert client.openai.models.list().data[0].only_embeds


def test_in_python(tiny):
    bert = tiny("bert")
    with Model(bert.folder, threads=1) as model:
        assert_alike(model.embed(TEXTS), bert.vectors(TEXTS))
        with pytest.raises(InputError, match="makes embeddings"):
            model.chat("Hello")
    with pytest.warns(UserWarning, match="pooling_type=1 is ignored"):
        llm = Llama(bert.folder, n_ctx=8, embedding=True, pooling_type=1)
    assert llm.pooling_type() == LLAMA_POOLING_TYPE_CLS
    with pytest.warns(UserWarning, match="22 tokens is embedded by its first 8"):
        assert_alike(llm.embed("7 " * 20), bert.vectors(["7 " * 6])[0])
    llm.close()


def test_a_download_brings_the_pooling_and_refuses_other_modules_first(user, hub, tiny, tmp_path):
    folder = shutil.copytree(tiny("bert").folder, tmp_path / "bert")

    def publish():
        hub.files = {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*.*")}

    publish()
    user.call("pull", REPO)
    assert user.json("show", REPO, HF_HUB_OFFLINE="1")["pooling"] == "first"
    assert "for embeddings" in user.call("list").stdout
    assert "predicted_decode_tps" not in user.json("doctor", REPO)

    write_modules(folder, {"pooling_mode": "cls"}, "Dense")
    publish()
    hub.requests.clear()
    assert "Dense" in user.refusal("pull", "org/dense")
    assert not any("safetensors" in request.path for request in hub.requests)


@pytest.mark.parametrize(
    ("kind", "file", "change", "words"),
    [
        ("bert", "1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "pooling_mode_max_tokens"),
        ("bert", "config.json", {"architectures": ["BertForSequenceClassification"]}, "reranker"),
        ("bert", "config.json", {"position_embedding_type": "alibi"}, "alibi"),
        ("bert", "config.json", {"num_hidden_layers": 1}, "bert.encoder.layer.1."),
        ("bert", "config.json", {"intermediate_size": 64}, "intermediate.dense.weight is 256 x 128"),
        ("nomic", "config.json", {"moe_every_n_layers": 2}, "moe_every_n_layers"),
        ("qwen3", "config.json", {"is_causal": False}, "is_causal"),
    ],
)
def test_what_would_give_other_vectors_is_refused(caravan, tiny, tmp_path, kind, file, change, words):
    folder = shutil.copytree(tiny(kind).folder, tmp_path / kind)
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | change))
    assert words in caravan("show", folder, status=1).stderr
