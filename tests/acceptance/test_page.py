"""The web page of a real server, in Chromium.

It is opened by a name that only the browser maps to loopback, so it lacks what plain http on a LAN lacks.
"""

import contextlib
import itertools
import json
import random
import re
import shutil
from pathlib import Path

import pytest
from browsing import NAME, PATIENCE_MS, Tab, scores_from, visiting
from cluster_nodes import Cluster, using
from hub_user import REPO
from markdown_cases import ALLOWED, OUR_MARKDOWN, PIECES, RENDER, STREAM, USUAL_MARKDOWN, random_blocks
from markdown_it import MarkdownIt
from playwright.sync_api import expect, sync_playwright
from serving import serving

LOADING = ("--context", 2048, "--threads", 1, "--quantize", "q8_0")
ENDLESS = 'root ::= "la "{1000}'
PHONE = {"viewport": {"width": 320, "height": 640}, "is_mobile": True, "has_touch": True}
HOSTILE = (
    '<img src=x onerror="window.ran=1"> <script>window.ran=1</script> <b>bold</b> &lt; </div> '
    "[a](javascript:window.ran=1) [b](data:text/html,x) [c](/status) <iframe src=/></iframe>"
)


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    flags = [f"--host-resolver-rules=MAP {NAME} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


def serve(caravan, *arguments, env=None):
    return serving(caravan.binary, *arguments, "--allow-host", NAME, env=caravan.environment | (env or {}))


@pytest.fixture(scope="module")
def server(caravan, smollm):
    with serve(caravan, smollm, *LOADING) as server:
        yield server


@pytest.fixture(scope="module")
def shared_tab(browser, server):
    """A new profile for each test would take most of a second."""
    with visiting(browser, server) as tab:
        yield tab


@pytest.fixture
def tab(shared_tab):
    yield shared_tab
    shared_tab.start_afresh()
    shared_tab.visit.check()


def saved_chat(*texts, **changes):
    messages = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]
    chat = {"version": 1, "title": "Old", "updated": 1, "model": "", "system": "", "sampling": {}}
    return json.dumps(chat | {"messages": messages} | changes)


def test_chat_with_a_system_prompt_and_reload(tab, caravan, smollm):
    system, question = "Answer as a pirate would.", "What is the capital of France?"
    assert tab.page.evaluate("[isSecureContext, typeof crypto.randomUUID]") == [False, "undefined"]
    tab.button("Settings").click()
    tab.page.get_by_label("System prompt").fill(system)
    tab.page.get_by_label("Temperature", exact=True).fill("0")
    tab.page.get_by_label("Reply limit").fill("6")
    tab.page.get_by_label("Top-p", exact=True).fill("7")
    expect(tab.page.get_by_text("Enter a number from 0 to 1.").first).to_be_visible()
    tab.type(question)
    expect(tab.replies).to_contain_text(re.compile(r"Cut off at the reply limit.*6 tokens · [\d.]+ tokens/s"))
    options = ("--system", system, "--temperature", 0, "--max-tokens", 6, *LOADING)
    answer = caravan.json("run", smollm, question, *options)["text"]
    expect(tab.texts).to_have_text(answer)
    assert "top_p" not in tab.sent[-1]

    tab.page.reload()
    expect(tab.texts).to_have_text(answer)
    expect(tab.chats).to_have_text([question])
    tab.button("Settings").click()
    expect(tab.page.get_by_label("System prompt")).to_have_value(system)
    tab.page.get_by_label("System prompt").fill("Be brief.")
    tab.say("Sure?")
    assert tab.prompt() == [("system", "Be brief."), ("user", question), ("assistant", answer), ("user", "Sure?")]
    assert tab.sent[-1]["temperature"] == 0


def test_stop_regenerate_and_edit(tab):
    tab.grammar = ENDLESS
    tab.type("Sing.")
    expect(tab.texts).to_contain_text("la la")
    tab.button("Stop").click()
    expect(tab.replies).to_contain_text(re.compile("la la.*Stopped"))
    tab.button("Devices").click()
    expect(tab.page.get_by_text("0 running, 0 waiting")).to_be_visible()
    assert tab.page.evaluate("fetch('/status').then((r) => r.json())")["totals"]["cancelled_sequences"] >= 1

    tab.force("No.")
    tab.button("Regenerate").click()
    expect(tab.texts).to_have_text(["No."])
    tab.wait()
    tab.button("Edit reply").click()
    tab.page.get_by_label("Edited text").fill("Never.")
    tab.button("Save").click()
    tab.say("Why?")
    assert tab.prompt() == [("user", "Sing."), ("assistant", "Never."), ("user", "Why?")]

    tab.button("Edit message").first.click()
    expect(tab.page.get_by_text("replaces the 3 messages below")).to_be_visible()
    tab.page.get_by_label("Edited text").fill("Hum.")
    tab.button("Send again").click()
    expect(tab.texts).to_have_text(["Yes."])
    assert tab.prompt() == [("user", "Hum.")]


def test_a_reply_full_of_html_stays_text(tab):
    tab.say(HOSTILE, f"{HOSTILE}\n\n![é](http://{NAME}:1/x.png)")
    for is_reloaded in (False, True):
        if is_reloaded:
            tab.page.reload()
        expect(tab.texts.locator("p")).to_have_text([HOSTILE, "é"])
        assert tab.texts.locator("*").evaluate_all("(all) => all.map((e) => e.localName)") == ["p", "p", "a"]
        expect(tab.questions).to_have_text(HOSTILE)
        expect(tab.chats).to_contain_text(HOSTILE[:50])
        assert tab.page.evaluate("window.ran") is None


def test_a_sampler_sends_only_what_was_set(tab):
    def fields():
        tab.say("Well?")
        return {name: value for name, value in tab.sent[-1].items() if name not in ("model", "messages", "stream")}

    scores = {"logprobs": True, "top_logprobs": 5}
    switch = tab.page.get_by_role("switch", name="Record uncertainty")
    tab.store({"caravan.chat.a": saved_chat("Hi", "Hello")}, "a")
    assert fields() == {}
    tab.choose_sampler("Entropy")
    assert fields() == {"sampler": "entropy", **scores}
    tab.choose_sampler("Entropy with branching")
    tab.button("Settings").click()
    switch.uncheck()
    tab.page.get_by_label("Top-k", exact=True).fill("9")
    tab.page.reload()
    assert fields() == {"sampler": "entropy", "entropy": {"branches": 3}, "top_k": 9}
    tab.choose_sampler("Standard")
    tab.button("Settings").click()
    switch.check()
    tab.button("New chat").click()
    assert fields() == {"top_k": 9, **scores}
    tab.tokens.first.hover()
    expect(tab.card.get_by_role("term")).to_have_text(["Entropy", "Varentropy"])


def test_tokens_and_their_plot_show_what_the_api_says(tab, server):
    tab.choose_sampler("Entropy with branching")
    tab.button("Settings").click()
    tab.page.get_by_label("Seed").fill("1")
    tab.page.get_by_label("Reply limit").fill("24")
    fields = [tab.page.locator(f"#sampling-{name}") for name in ("temperature", "top_p", "top_k", "min_p")]
    base = {field.get_attribute("id").split("-")[1]: json.loads(field.get_attribute("placeholder")) for field in fields}
    tab.type("Tell me about camels.")
    expect(tab.replies).to_contain_text("24 tokens")
    # With the base settings that the page shows, the answer must be the one that it got without them.
    scores = scores_from(server, tab.sent[-1] | base)
    assert tab.tokens.all_text_contents() == [score["token"] for score in scores]
    levels = [sum(score["entropy"] >= start for start in (0.5, 1.5, 3, 5)) for score in scores]
    expect(tab.tokens).to_have_class([f"token level-{level}" for level in levels])

    dots = tab.page.locator(".dots circle")
    regimes = dots.evaluate_all("""(dots) => dots.map((dot) => [...document.querySelectorAll(".regime")]
      .find((area) => area.isPointInFill({ x: dot.cx.baseVal.value, y: dot.cy.baseVal.value }))?.classList[1])""")
    assert [regime or "adaptive" for regime in regimes] == [score["regime"] for score in scores]
    assert len(set(regimes)) > 1

    tab.tokens.nth(3).hover()
    tab.expect_card(scores[3])
    expect(tab.page.locator(".ring")).to_have_attribute("cx", dots.nth(3).get_attribute("cx"))
    wildest = max(range(24), key=lambda index: scores[index]["entropy"])
    dots.nth(wildest).hover(force=True)
    tab.expect_card(scores[wildest])
    expect(tab.tokens.nth(wildest)).to_have_attribute("aria-selected", "true")
    tab.box.hover()
    expect(tab.card).to_be_hidden()

    tab.button("Copy reply").press("Shift+Tab")
    tab.expect_card(scores[wildest])
    for key, index in (("End", 23), ("ArrowLeft", 22), ("Home", 0), ("ArrowLeft", 0), ("ArrowRight", 1)):
        tab.page.keyboard.press(key)
        tab.expect_card(scores[index])
    tab.page.get_by_role("listbox").evaluate("(list) => (list.style.width = '10rem')")  # so that it has several lines
    tab.page.keyboard.press("ArrowDown")
    top, below = (token.bounding_box() for token in (tab.tokens.first, tab.page.locator(".token[aria-selected]")))
    assert below["y"] + below["height"] > top["y"] + 2 * top["height"]
    tab.page.keyboard.press("Escape")
    expect(tab.card).to_be_hidden()


def test_tokens_of_html_and_of_parts_of_characters_stay_text(browser, server):
    reply = f"{HOSTILE[:70]}\n🐪 駱駝 e\u0301 👩\u200d🚀"
    with visiting(browser, server, **PHONE) as tab:
        tab.choose_sampler("Entropy")
        tab.say("Well?", reply)
        texts = tab.tokens.all_text_contents()
        assert "".join(texts) == reply
        assert {"駝", "👩\u200d🚀"} <= {text.strip() for text in texts}
        tab.tokens.filter(has_text="駝").tap()
        expect(tab.card).to_contain_text(re.compile("Token [123] of [23] in 駝"))
        expect(tab.card.locator("[aria-current] code")).to_have_text(re.compile(r"^(\\x(E9|A7|9D))+$"))
        tab.card.tap()
        expect(tab.card).to_be_hidden()
        tab.tokens.first.tap()
        expect(tab.card.locator("[aria-current] code")).to_have_text(texts[0])
        box = tab.card.bounding_box()
        assert 0 <= box["x"] <= 320 - box["width"] and 0 <= box["y"] <= 640 - box["height"]
        assert tab.page.evaluate("scroller.scrollWidth <= scroller.clientWidth")
        assert tab.page.locator(".tokens :not(span), #token-card bdi *").count() == 0
        assert tab.page.evaluate("window.ran") is None


def test_bytes_cut_anywhere_are_shown_as_whole_characters(tab):
    rng = random.Random(8)
    characters = ["a", " ", "\n", "<", "é", "e\u0301", "駱", "🐪", "👩\u200d🚀", "🇲🇱", "👍🏽", "\ufeff", "\ufffd"]
    texts = [rng.choices(characters, k=12) for _ in range(200)]
    cases, expected = [], []
    for text in texts:
        data = "".join(text).encode()
        cuts = [0, *sorted(rng.sample(range(1, len(data)), len(data) // 2)), len(data)]
        ends = [cut for cut in cuts if cut in {0, *itertools.accumulate(len(each.encode()) for each in text)}]
        cases.append([list(data[start:end]) for start, end in itertools.pairwise(cuts)])
        expected.append([data[start:end].decode() for start, end in itertools.pairwise(ends)])
    stream = """async (cases) => {
      const { extendClusters } = await import("/web/tokens.js");
      return cases.map((pieces) => {
        const [clusters, tokens] = [[], []];
        for (const bytes of pieces) tokens.push({ bytes }), extendClusters(clusters, tokens);
        return clusters.map((cluster) => cluster.text);
      });
    }"""
    assert tab.page.evaluate(stream, cases) == expected


def test_recordings_are_kept_apart_and_go_with_their_replies(tab):
    tab.choose_sampler("Entropy")
    tab.say("Well?", "Camels *walk*.")
    tab.say("And?")
    [chat] = [text for key, text in tab.stored().items() if key.startswith("caravan.chat.")]
    keys = [message["recording"] for message in json.loads(chat)["messages"][1::2]]
    assert json.loads(chat)["version"] == 1 and "logprob" not in chat
    assert tab.recordings() == keys

    tab.page.reload()
    tab.button("Options for Well?").click()
    tab.button("Delete").click()
    assert tab.recordings() == []
    tab.button("Undo").click()
    assert tab.recordings() == keys
    tab.chats.click()
    expect(tab.texts).to_have_text(["Camels walk.", "Yes."])
    tab.button("Show uncertainty").first.press("Enter")
    expect(tab.page.get_by_role("listbox", name="Tokens")).to_have_text("Camels *walk*.")
    expect(tab.button("Show uncertainty").first).to_be_focused()

    tab.button("Edit reply").first.click()
    tab.page.get_by_label("Edited text").fill("They run.")
    tab.button("Save").click()
    expect(tab.texts).to_have_text(["They run.", "Yes."])
    assert tab.recordings() == keys[1:]


def test_code_is_copied_with_or_without_the_clipboard_api(tab, browser, server):
    def check(tab, has_api):
        assert tab.page.evaluate("'clipboard' in navigator") == has_api
        tab.store({"caravan.chat.a": saved_chat("Code?", f"```make\nall:\n\techo <{has_api}>\n```")}, "a")
        tab.button("Copy code").click()
        expect(tab.page.get_by_role("status")).to_have_text("Copied")
        tab.box.press("ControlOrMeta+v")
        expect(tab.box).to_have_value(f"all:\n\techo <{has_api}>")

    check(tab, has_api=False)
    with visiting(browser, server, host="127.0.0.1") as local:
        check(local, has_api=True)


def test_the_device_view_shows_a_worker(browser, caravan, smollm, tmp_path):
    model = tmp_path / "<img src=x>"
    shutil.copytree(smollm, model, copy_function=lambda source, target: Path(target).symlink_to(source))
    with Cluster(caravan, tmp_path, loopback=True) as cluster:
        worker = cluster.add_worker()
        options = (*using("pipeline", worker), "--context", 256, "--quantize", "q8_0")
        with serve(caravan, model, *options, env=cluster.root.environment) as server, visiting(browser, server) as tab:
            tab.page.clock.install()
            tab.say("Hello", "Hello there.")
            tab.button("Devices").click()
            view = tab.page.get_by_role("complementary", name="Devices")
            devices = view.get_by_role("list", name="Devices").get_by_role("listitem")
            expect(devices).to_contain_text(["this machine", worker.endpoint])
            expect(devices).to_contain_text([re.compile(r"layers? \d+.*[\d.]+ MiB of [\d.]+ [MG]iB")] * 2)
            expect(view).to_contain_text(re.compile(r"pipeline split.*Writing[\d.]+ tokens/s"))
            expect(view).to_contain_text(re.compile(r"Compute [\d.]+ m?s.*Transfer [\d.]+ m?s.*Kept for reuse [1-9]"))
            expect(view.get_by_role("heading", name=model.name)).to_be_visible()
            expect(tab.button(f"Model: {model.name}")).to_be_visible()

            tab.page.wait_for_event("request", lambda request: request.url.endswith("/status"))
            tab.button("Close devices").click()
            tab.page.evaluate("() => { window.calls = 0; window.fetch = () => window.calls++; }")
            tab.page.clock.run_for(10_000)
            assert tab.page.evaluate("calls") == 0


def test_a_key_a_first_download_and_a_server_that_goes(browser, user, hub):
    hub.faults = ["stall"]
    hub.files["generation_config.json"] = b'{"eos_token_id": 0}'
    with (
        serve(user.caravan, "--api-key", "sesame", env=user.env) as server,
        visiting(browser, server, excused="401|404|ERR_CONNECTION_REFUSED") as tab,
    ):
        tab.page.get_by_label("API key").fill("barley")
        tab.button("Connect").click()
        expect(tab.page.get_by_text("refused that key")).to_be_visible()
        tab.button("Cancel").click()
        tab.button("Enter the key").click()
        tab.page.get_by_label("API key").fill("sesame")
        tab.button("Connect").click()
        expect(tab.button("Download llama3.2:1b")).to_be_visible()
        tab.page.reload()

        tab.button("See all models").click()
        dialog = tab.page.get_by_role("dialog", name="Models")
        for name in ("no-such-model", REPO):
            dialog.get_by_label("Search models").fill(name)
            dialog.get_by_label(f"Download {name}").click()
        expect(dialog.get_by_role("alert")).to_contain_text("no-such-model")
        expect(dialog.get_by_text(re.compile(r"^\d\d?% of [\d.]+ KiB"))).to_be_visible()
        hub.released.set()
        dialog.get_by_role("button", name=REPO, exact=True).click()
        assert user.has_weights()
        tab.say("ab", "ba")
        expect(tab.texts).to_have_text("ba")
        assert tab.sent[-1]["model"] == REPO

        server.process.terminate()
        server.process.wait()
        tab.button("Regenerate").click()
        expect(tab.page.get_by_role("alert")).to_contain_text("The server cannot be reached")
        expect(tab.texts).to_have_text("ba")


def test_a_chat_that_outgrows_the_context(tab):
    long = "one two three " * 1000
    tab.visit.excused = "400"
    tab.store({"caravan.chat.a": saved_chat(long, "Long.", "Short?", "Short.", system="Be brief.")}, "a")
    tab.say("More?")
    assert [text for _, text in tab.prompt()] == ["Be brief.", "Short?", "Short.", "More?"]
    expect(tab.page.locator(".cut + article")).to_have_text("Short?")
    tab.say(long)
    expect(tab.replies.last).to_contain_text(re.compile(r"too long for the model.* 30\d\d tokens.* 2048"))
    tab.say("Again?")
    expect(tab.texts.last).to_have_text("Yes.")


def test_a_busy_server_reasoning_and_a_broken_stream(tab):
    """These answers are replayed."""

    def stream(*deltas, end=None):
        chunks = [{"choices": [{"delta": delta}]} for delta in deltas] + [{"choices": [{"finish_reason": end}]}]
        return {"body": ": waiting\n\n" + "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)}

    tab.visit.excused = "429"
    tab.answers = [{"status": 429, "headers": {"Retry-After": "0.01"}, "json": {"error": {"message": "full"}}}] * 4
    tab.answers += [stream({"reasoning_content": "Let me see."}, {"content": "Four."}, end="stop")]
    tab.answers += [stream({"content": "Fi"})]
    tab.type("Two and two?")
    expect(tab.replies).to_contain_text("The server is busy with other requests")
    tab.button("Try again").click()
    expect(tab.texts).to_have_text("Four.")
    expect(tab.page.get_by_text("Let me see.")).to_be_hidden()
    tab.page.get_by_text("Reasoning", exact=True).click()
    expect(tab.page.get_by_text("Let me see.")).to_be_visible()
    tab.type("And one?")
    expect(tab.replies.last).to_contain_text("FiThe connection to the server was lost")
    assert tab.prompt()[1] == ("assistant", "Four.")


def test_rename_export_delete_and_undo(tab):
    tab.store({"caravan.chat.a": saved_chat("Hi", "*Hello*", later_field=1)}, "a")
    tab.button("Options for Old").click()
    assert tab.exported("Markdown") == "# Old\n\n## You\n\nHi\n\n## Reply\n\n*Hello*\n"
    tab.page.get_by_label("Name").fill("Café")
    tab.button("Rename").click()
    renamed = json.loads(saved_chat("Hi", "*Hello*", later_field=1, title="Café"))
    tab.button("Options for Café").click()
    assert json.loads(tab.exported("JSON")) == renamed
    tab.button("Delete").click()
    expect(tab.replies).to_have_count(0)
    assert tab.stored() == {}
    tab.button("Undo").click()
    assert json.loads(tab.stored()["caravan.chat.a"]) == renamed


def test_unreadable_data_is_never_overwritten(tab):
    unreadable = {
        "caravan.chat.newer": saved_chat("Hi", version=2),
        "caravan.chat.cut": saved_chat("Hi")[:-9],
        "caravan.chat.odd": saved_chat(["Hi"]),
        "caravan.preferences": '{"version": 2}',
    }
    tab.store(unreadable, "newer")
    expect(tab.page.get_by_role("alert")).to_contain_text("settings are from a newer version")
    assert sorted(tab.chats.all_inner_texts()) == ["Damaged chat", "Damaged chat", "From a newer version"]
    tab.button("Settings").click()
    tab.page.get_by_label("Theme").select_option("dark")
    expect(tab.page.locator("html")).to_have_css("color-scheme", "dark")
    tab.say("Hello")
    tab.chats.get_by_text("From a newer version").click()
    assert tab.exported("JSON") == unreadable["caravan.chat.newer"]
    assert len(tab.stored()) == len(unreadable) + 1
    assert tab.stored().items() > unreadable.items()


def test_a_full_store_is_reported_and_room_can_be_made(tab):
    tab.store({"caravan.chat.a": saved_chat("Hi " * 1000)})
    tab.page.evaluate("""() => {
      for (let size = 1 << 23; size >= 1; size /= 2) try { localStorage[size] = "x".repeat(size); } catch {}
    }""")
    tab.say("Remember me")
    expect(tab.page.get_by_role("alert")).to_contain_text("storage is full")
    expect(tab.page.get_by_text("Not saved", exact=True)).to_be_visible()
    tab.button("Options for Old").click()
    tab.button("Delete").click()
    tab.page.reload()
    expect(tab.texts).to_have_text("Yes.")


def test_two_tabs_keep_each_others_chats(tab):
    first, second = tab, Tab(tab.visit)
    with contextlib.closing(second.page):
        first.say("One")
        second.say("Two")
        expect(first.chats).to_have_text(["Two", "One"])
        expect(second.chats).to_have_text(["Two", "One"])

        # Both go on with the same chat at once.
        second.box.fill("Draft")
        second.chats.get_by_text("One").click()
        expect(second.box).to_be_empty()
        first.grammar = ENDLESS
        first.type("Sing")
        expect(second.questions).to_have_text(["One", "Sing"])
        second.say("Hush")
        first.button("Stop").click()
        first.wait()
        expect(second.page.get_by_role("link", name="One (copy)")).to_be_visible()
        chats = [json.loads(text)["messages"] for text in first.stored().values()]
        questions = sorted([message["content"] for message in chat[::2]] for chat in chats)
        assert questions == [["One", "Sing"], ["One", "Sing", "Hush"], ["Two"]]
        second.chats.get_by_text("Two").click()
        expect(second.box).to_have_value("Draft")


def test_a_phone_never_scrolls_sideways(browser, server):
    word = "caravanserai" * 20
    reply = f"{word} `{word}`\n\n```\n{word}\n```\n\n|a|b|\n|-|-|\n|{word}|{word}|\n\n" + "- " * 6 + word
    too_wide = """() => [...document.querySelectorAll("body, body > *, header, #scroller, .contents, #model-lists")]
      .filter((e) => e.checkVisibility() && !e.matches(".unseen"))
      .filter((e) => e.scrollWidth > e.clientWidth || e.getBoundingClientRect().right > 320)
      .map((e) => e.id || e.localName)"""
    with visiting(browser, server, **PHONE) as tab:
        expect(tab.page.get_by_text("Where to?")).to_be_visible()
        assert tab.page.evaluate(too_wide) == []
        tab.store({"caravan.chat.a": saved_chat(word, reply, title=word)}, "a")
        expect(tab.replies.get_by_role("table")).to_be_visible()
        for name, sign in {"Chats": word, "Devices": "KV cache", "Settings": "Seed", "Model:": "qwen3:8b"}.items():
            tab.page.get_by_role("button", name=name).tap()
            expect(tab.page.locator("nav, aside, dialog").get_by_text(sign, exact=True)).to_be_visible()
            assert tab.page.evaluate(too_wide) == []
            tab.page.get_by_role("button", name="Close").tap()


def test_the_keyboard_is_enough(tab):
    keyboard = tab.page.keyboard

    def go_to(target, key="Shift+Tab"):
        for _ in range(20):
            if target.evaluate("(e) => e === document.activeElement"):
                expect(target).to_have_css("outline-style", "solid")
                return
            keyboard.press(key)
        pytest.fail(f"{key} never reaches {target}")

    expect(tab.page.get_by_text("Where to?")).to_be_visible()
    tab.grammar = ENDLESS
    for key in ("a", "Shift+Enter", "b", "Enter"):
        keyboard.press(key)
    expect(tab.texts).to_contain_text("la")
    assert tab.prompt() == [("user", "a\nb")]
    keyboard.press("Escape")
    expect(tab.page.get_by_role("status")).to_have_text("Stopped")
    tab.force("Done.")
    go_to(tab.button("Regenerate"))
    keyboard.press("Enter")
    expect(tab.page.get_by_role("status")).to_have_text("Done.")
    expect(tab.box).to_be_focused()

    for opener, field in (("Settings", "System prompt"), ("Model:", "Search models"), ("Options for", "Name")):
        button = tab.page.get_by_role("button", name=opener).first
        go_to(button)
        keyboard.press("Enter")
        go_to(tab.page.get_by_label(field), "Tab")
        outline = tab.page.locator("body").aria_snapshot()
        assert re.findall(r'- (?:button|link|textbox|slider|spinbutton|combobox)(?! ").*', outline) == [], "no name"
        keyboard.press("Escape")
        expect(button).to_be_focused()


def test_markdown_agrees_with_markdown_it(tab):
    rng = random.Random(7)
    texts = USUAL_MARKDOWN + [random_blocks(rng) for _ in range(300)]
    reference = MarkdownIt("js-default", {"breaks": True})
    # Its inline styles would break the page's content security policy.
    cases = [(text, reference.render(text).replace("style=", "class=")) for text in texts]
    for text, (ours, theirs) in zip(texts, tab.page.evaluate(RENDER, cases), strict=True):
        assert ours == theirs, text
    outlines = tab.page.evaluate(RENDER, [(text, "") for text in OUR_MARKDOWN])
    assert [ours for ours, _ in outlines] == list(OUR_MARKDOWN.values())


def test_any_text_renders_safely_at_every_length(tab):
    rng = random.Random(7)
    texts = [rng.choices(PIECES, k=40) for _ in range(300)]
    # A parser that searched ahead for each mark, or nested without limit, would not get through these.
    runs = ["[a](", "[", "*a ", "> ", "- ", "<https://", " ", "#", "|", "a\\", "https://", "]("]
    texts += [[run * 50_000 + "dune"] for run in runs] + [["*a _b " * 5_000 + "dune" + " b_ a*" * 5_000]]
    for pieces, result in zip(texts, tab.page.evaluate(STREAM, texts), strict=True):
        text = "".join(pieces)
        assert [name for name in result["seen"] if not ALLOWED.fullmatch(name)] == [], text[:400]
        assert result["isSame"] and result["depth"] < 100, text[:400]
        assert result["dunes"] >= text.count("dune"), text[:400]
