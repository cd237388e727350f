"""Someone at the web page."""

import contextlib
import json
import math
import re
import urllib.request
from pathlib import Path

import pytest
from playwright.sync_api import expect

NAME = "caravan.test"
PATIENCE_MS = 60_000
COMPLETIONS = "**/v1/chat/completions"


class Tab:
    def __init__(self, visit):
        self.visit = visit
        self.page = visit.context.new_page()
        self.page.goto(visit.url)
        self.box = self.page.get_by_role("textbox", name="Message", exact=True)
        self.replies = self.page.get_by_role("article", name="Reply")
        self.texts = self.replies.locator("> .prose")
        self.tokens = self.page.get_by_role("listbox", name="Tokens").get_by_role("option")
        self.card = self.page.get_by_role("tooltip")
        self.questions = self.page.get_by_role("article", name="You")
        self.chats = self.page.get_by_role("navigation").get_by_role("link")
        self.sent = []
        self.grammar = None
        self.answers = []  # stand in for the server's next ones
        self.page.route(COMPLETIONS, self.forward)

    def start_afresh(self):
        self.sent, self.grammar, self.answers = [], None, []
        # This runs after the page's own last save.
        self.page.evaluate("addEventListener('pagehide', () => localStorage.clear())")
        self.page.goto(self.visit.url)

    def forward(self, route):
        self.sent.append(route.request.post_data_json)
        if self.answers:
            return route.fulfill(**self.answers.pop(0))
        return route.continue_(post_data=self.sent[-1] | ({"grammar": self.grammar} if self.grammar else {}))

    def force(self, reply):
        self.grammar = f"root ::= {json.dumps(reply, ensure_ascii=False)}"

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def type(self, text):
        self.box.fill(text)
        self.button("Send").click()

    def wait(self):
        expect(self.button("Send")).to_be_visible()

    def say(self, text, reply="Yes."):
        self.force(reply)
        self.type(text)
        self.wait()

    def choose_sampler(self, label):
        self.button("Settings").click()
        self.page.get_by_role("combobox", name="Sampler").select_option(label=label)
        self.button("Close settings").click()

    def expect_card(self, score):
        figures = [f"{score['entropy']:.2f} bits", f"{score['varentropy']:.2f} bits²", score["regime"]]
        expect(self.card.get_by_role("definition")).to_have_text(figures)
        rows = [row.rsplit("\n", 1) for row in self.card.get_by_role("listitem").all_inner_texts()]
        for (text, chance), choice in zip(rows[:5], score["top_logprobs"], strict=True):
            assert text.strip().translate(str.maketrans("␣↵", " \n")) == choice["token"]
            assert float(chance.strip("<>%")) == pytest.approx(100 * math.exp(choice["logprob"]), abs=0.1)

    def prompt(self):
        return [(message["role"], message["content"]) for message in self.sent[-1]["messages"]]

    def stored(self):
        return self.page.evaluate("({ ...localStorage })")

    def recordings(self):
        return self.page.evaluate("""() => new Promise((resolve) => {
          indexedDB.open("caravan").onsuccess = ({ target: { result: database } }) => {
            const keys = database.transaction("recordings").objectStore("recordings").getAllKeys();
            keys.onsuccess = () => resolve(keys.result);
            database.close();
          };
        })""")

    def store(self, items, opened=""):
        self.page.evaluate("(items) => Object.assign(localStorage, items)", items)
        self.page.evaluate("(id) => history.replaceState(null, '', `#${id}`)", opened)
        self.page.reload()

    def exported(self, form):
        with self.page.expect_download() as download:
            self.button(f"Export {form}").click()
        return Path(download.value.path()).read_text("utf-8")


def scores_from(server, request):
    """The API's own account of the tokens that it answers `request` with."""
    body = json.dumps(request | {"stream": False}).encode()
    call = urllib.request.Request(f"{server.url}/v1/chat/completions", body, {"Content-Type": "application/json"})
    with urllib.request.urlopen(call) as answer:
        return json.load(answer)["choices"][0]["logprobs"]["content"]


class Visit:
    """A browser profile, from which nothing may go to another origin or to the console."""

    def __init__(self, browser, server, host=NAME, **options):
        self.url = f"http://{host}:{server.port}/"
        self.excused = "nothing"  # a pattern for the failed requests that a test brings about
        self.complaints, self.requests = [], []
        self.context = browser.new_context(**options)
        self.context.set_default_timeout(PATIENCE_MS)
        self.context.on("console", lambda line: line.type in ("error", "warning") and self.complaints.append(line.text))
        self.context.on("weberror", lambda error: self.complaints.append(error.error.stack))
        self.context.on("request", lambda request: self.requests.append(request.url))

    def check(self):
        unexcused = [text for text in self.complaints if not re.match(f"Failed to load.*({self.excused})", text)]
        foreign = [address for address in self.requests if not address.startswith(self.url)]
        self.excused, self.complaints, self.requests = "nothing", [], []
        assert (unexcused, foreign) == ([], [])


@contextlib.contextmanager
def visiting(browser, server, excused="nothing", **options):
    visit = Visit(browser, server, **options)
    visit.excused = excused
    with contextlib.closing(visit.context):
        yield Tab(visit)
    visit.check()
