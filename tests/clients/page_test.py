"""The built-in page in headless Chromium. $SLUICE_SCREENSHOTS may name a folder for pictures of it."""

import base64
import json
import os
import random
import re
import shutil
from pathlib import Path

from rig import SLUICE, SMALL, ServerCase, wait_for
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

from formats import FUNCTION_TAGS, MODELS, WITH_VISION

PICTURES = MODELS.parent / "images"
CODE = "if (a < b && c) state += beta * error;  // <b>2</b>"
ANSWER = """## The delta rule

It **corrects** the state by its *error*, in `a_b < c`:

1. Read with the key.
   - first decay
   - then project
2. Write the difference.

```cpp
if (a < b && c) state += beta * error;  // <b>2</b>
```

| Layer | State |
|---|--:|
| Delta | 45 MB |

> See [the notes](https://example.test/notes), not [this](javascript:alert(1)).

<img src=x onerror="document.title='taken'"><script>document.title='taken'</script>
![x](https://example.test/x.png)"""


class PageCase(ServerCase):
    def open(self, *key, wire_format=FUNCTION_TAGS):
        self.server = self.scripted(wire_format, *key)
        self.start_browser()
        self.visit(self.server.url)

    def start_browser(self):
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        # The sandbox cannot start as root. No name leads elsewhere, so the browser talks to the server alone.
        for flag in (
            "headless",
            "no-sandbox",
            "no-proxy-server",
            "disable-dev-shm-usage",
            "window-size=1200,1100",
            "host-resolver-rules=MAP box.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ):
            options.add_argument("--" + flag)
        self.browser = webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))
        self.addCleanup(self.browser.quit)
        self.devtools = self.browser.execute_cdp_cmd

    def visit(self, url):
        self.browser.get(url)
        self.await_page()

    def reload(self):
        self.browser.refresh()
        self.await_page()

    def await_page(self):
        wait_for(lambda: self.texts("#memory") != ["–"] or self.find("#unlock").is_displayed())

    def use_phone(self):
        screen = {"width": 390, "height": 760, "deviceScaleFactor": 2, "mobile": True}
        self.devtools("Emulation.setDeviceMetricsOverride", screen)
        self.devtools("Emulation.setTouchEmulationEnabled", {"enabled": True})

    def use_colors(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.devtools("Emulation.setEmulatedMedia", {"features": features})

    def texts(self, selector):
        return self.browser.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map((each) => each.textContent)", selector
        )

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def click(self, selector):
        """Tries again if the page replaces the element between finding and clicking it."""

        def has_clicked():
            try:
                self.find(selector).click()
            except StaleElementReferenceException:
                return False
            return True

        wait_for(has_clicked)

    def fill(self, selector, *keys):
        self.find(selector).clear()
        self.find(selector).send_keys(*keys)

    def await_text(self, selector, words):
        wait_for(lambda: words in "".join(self.texts(selector)[-1:]))

    def await_texts(self, selector, expected):
        try:
            wait_for(lambda: self.texts(selector) == expected)
        except TimeoutError:
            self.assertEqual(self.texts(selector), expected)

    def await_reply(self, text):
        self.await_text(".answer", text)
        self.await_text(".status", "prompt tokens reused")

    def picture(self, name):
        if folder := os.environ.get("SLUICE_SCREENSHOTS"):
            for scheme in "dark", "light":
                self.use_colors(scheme)
                self.browser.save_screenshot(Path(folder) / f"{name}-{scheme}.png")

    def script(self, text, reasoning=""):
        self.server.script(FUNCTION_TAGS.reply(text, (), reasoning))

    def say(self, text):
        wait_for(self.find("#send").is_displayed)
        self.find("#message").send_keys(text, Keys.ENTER)

    def exchange(self, question, answer):
        self.script(answer)
        self.say(question)
        self.await_reply(answer)

    def set(self, **fields):
        self.click("#open-settings")
        for name, value in fields.items():
            self.fill(f"#{name}", value)
        self.click("#settings .primary")

    def copied(self, button):
        """Clicks a button, and pastes what it copied into the message field."""
        self.browser.execute_script("document.getElementById('announcer').replaceChildren()")
        self.click(button)
        self.await_texts("#announcer", ["Copied"])
        self.fill("#message", Keys.CONTROL, "v")
        text = self.find("#message").get_property("value")
        self.find("#message").clear()
        return text

    def in_store(self, call):
        """Runs a call of IndexedDB's on the stored chats, and returns its result."""
        return self.browser.execute_async_script(
            """const done = arguments[0];
            indexedDB.open("sluice").onsuccess = ({ target }) => {
              const transaction = target.result.transaction("chats", "readwrite");
              const request = transaction.objectStore("chats").CALL;
              transaction.oncomplete = () => done(request.result);
            };""".replace("CALL", call)
        )

    def assert_no_errors(self):
        self.assertEqual(self.browser.get_log("browser"), [])


class Chatting(PageCase):
    def test_the_whole_answer_is_announced_even_if_no_frame_has_shown_it(self):
        self.open()
        self.await_text("#model", "tiny")
        self.browser.execute_script("window.requestAnimationFrame = () => 1")
        self.exchange("Thanks.", "Gladly.")
        self.assertIn("Gladly.", self.texts("#announcer")[0])

    def test_a_chat_with_progress_markdown_and_reuse(self):
        self.open()
        self.await_text("#model", "tiny")
        self.server.hold()
        self.script(ANSWER, "Let me <b>think</b>.")
        self.say("Explain the <i>delta rule</i>, please.")
        self.await_text(".status", "Reading the prompt")
        self.assertTrue(self.find("progress").is_displayed())
        self.picture("reading")
        self.server.release()
        self.await_reply("The delta rule")
        self.exchange("Thanks.", "Gladly.")
        self.assertIn(ANSWER, self.server.prompt())
        self.assertRegex(self.texts("#memory")[0], r"^\d+ MB$")
        self.await_text("#announcer", "Gladly.")

        self.assertEqual(
            (self.texts(".reasoning")[0], self.find(".reasoning").is_displayed()),
            ("Let me <b>think</b>.", False),
        )
        self.click("summary")
        self.assertTrue(self.find(".reasoning").is_displayed())
        for selector, expected in {
            "h3": ["The delta rule"],
            "strong, em, p code": ["corrects", "error", "a_b < c"],
            "ol ul li": ["first decay", "then project"],
            "pre": [CODE],
            "td": ["Delta", "45 MB"],
            "a": ["the notes", "x"],
            "img, script, b, i": [],
        }.items():
            self.assertEqual(self.texts(f"#chat :is({selector})"), expected)
        self.assertIn("<img src=x", self.texts(".answer")[0])
        self.await_texts("#chats a", ["Explain the <i>delta rule</i>, please."])
        self.assertEqual(self.browser.title, "Sluice")
        loaded = self.browser.execute_script(
            "return performance.getEntriesByType('resource').map((each) => each.name)"
        )
        self.assertEqual({name.startswith(self.server.url) for name in loaded}, {True})
        self.picture("chat")

        self.assertEqual(self.copied(".code button"), CODE)
        self.assertEqual(self.copied(".reply > .actions .copy"), ANSWER)
        self.assertEqual(self.copied(".question .copy"), "Explain the <i>delta rule</i>, please.")
        self.assert_no_errors()

    def test_the_plots_show_speed_and_reuse(self):
        def height(layer):
            return self.browser.execute_script(
                "return document.querySelector(arguments[0]).getBBox().height", f"path.{layer}"
            )

        self.open()
        self.assertEqual([height(layer) for layer in ("decode", "prefill", "reused")], [0, 0, 0])
        self.exchange("A question that fills more than a page of the cache. " * 4, "One.")
        wait_for(lambda: height("decode") == height("prefill") == 100)
        self.assertEqual(height("reused"), 0)
        self.exchange("Another.", "Two.")
        wait_for(lambda: height("reused") > 0)

        def shows_the_share():
            now = self.server.metrics()
            share = now["reused_tokens_total"] / (now["reused_tokens_total"] + now["prefilled_tokens_total"])
            return self.texts("#reused b") == [f"{int(100 * share + 0.5)}% of prompts"]

        wait_for(shows_the_share)
        self.await_texts("#decode b", ["0 tokens/s"])

    def test_code_is_highlighted_and_keeps_its_text(self):
        blocks = [
            ("python", 'def f(x):  # if\n    return "a # \\"b" + 0x1F'),
            ("Rust", "fn g<'a>(c: &'a str) { '}' } /* open"),
            ("json", '{"key": "value"}'),
            ("constructor", "if (1) return;"),
        ]
        self.open()
        self.script("\n".join(f"```{language}\n{code}\n```" for language, code in blocks))
        self.say("Code?")
        self.await_reply("return;")
        for selector, expected in {
            "pre": [code for _, code in blocks],
            ".keyword": ["def", "return", "fn"],
            ".comment": ["# if", "/* open"],
            ".string": ['"a # \\"b"', "'}'", '"value"'],
            ".number": ["0x1F"],
            ".name": ["f", '"key"'],
        }.items():
            self.assertEqual(self.texts(selector), expected)
        kinds = "pre", ".keyword", ".comment", ".string", ".number", ".name"
        self.assertEqual(len({self.find(kind).value_of_css_property("color") for kind in kinds}), len(kinds))
        self.picture("code")

    def test_editing_and_regenerating_keep_the_earlier_versions(self):
        self.open()
        self.exchange("Name a color.", "Red.")
        self.exchange("And a tree?", "Oak.")
        self.script("Elm.")
        self.click(".turn:last-child .regenerate")
        self.await_reply("Elm.")
        self.assertEqual(self.texts(".answer"), ["Red.", "Elm."])
        self.assertRegex(self.server.prompt(), r"(?s)Red\..*And a tree\?")
        self.assertNotIn("Oak.", self.server.prompt())

        self.click(".edit")
        self.fill(".editor textarea", "Never mind.", Keys.ESCAPE)
        self.assertEqual(self.browser.switch_to.active_element.text, "Edit")
        self.click(".edit")
        self.assertEqual(self.find(".editor textarea").get_property("value"), "Name a color.")
        self.picture("editing")
        self.script("Iron.")
        self.fill(".editor textarea", "Name a metal.", Keys.ENTER)
        self.await_reply("Iron.")
        self.assertNotRegex(self.server.prompt(), "color|tree")

        self.reload()
        self.assertEqual(self.texts(".bubble, .answer, .version"), ["Name a metal.", "Iron.", "2 of 2"])
        self.click(".previous")
        self.assertEqual(self.texts(".answer"), ["Red.", "Elm."])
        self.click(".turn:last-child .previous")
        self.exchange("Why?", "It is tall.")
        self.assertRegex(self.server.prompt(), r"(?s)Red\..*Oak\..*Why\?")
        self.assert_no_errors()

    def test_settings_are_checked_sent_and_kept(self):
        self.open()
        self.set(system="Be <brief>.", temperature="hot", top_p="1.5", max_tokens="1,000", seed="7")
        self.assertTrue(self.find("#settings").is_displayed())
        self.assertEqual(self.browser.switch_to.active_element, self.find("#temperature"))
        self.assertEqual(
            [text for text in self.texts("#settings .failed") if text],
            [
                "Enter a number from 0 to 100.",
                "Enter a whole number from 1 to 10000000.",
                "Enter a number from 0 to 1.",
            ],
        )
        self.picture("settings")
        Select(self.find("#effort")).select_by_visible_text("Off")
        self.fill("#temperature", "0,5")
        self.find("#top_p").clear()
        self.fill("#max_tokens", "5", Keys.ENTER)
        self.await_texts("#chats a", ["New chat"])

        self.visit(self.server.url)
        self.browser.execute_script(
            "const real = fetch;"
            "fetch = (path, options) => { window.sent = options.body ?? window.sent;"
            "  return real(path, options); };"
        )
        self.server.script("abcdefghij")
        self.say("Hello")
        self.await_text(".status", "cut off at the limit in Settings")
        self.assertEqual(self.texts(".answer"), ["abcde"])
        self.assertRegex(self.server.prompt(), r"(?s)^<\|im_start\|>system\nBe <brief>\..*</think>\s*$")
        sent = json.loads(self.browser.execute_script("return sent"))
        self.assertEqual([sent.get(name) for name in ("temperature", "seed", "top_p")], [0.5, 7, None])

        self.click("#open-settings")
        self.click("#settings [type=reset]")
        self.click("#settings .primary")
        self.exchange("Again", "A reply without a limit.")
        self.assertNotIn("brief", self.server.prompt())

    def test_the_picker_chooses_among_the_models(self):
        folder = self.new_folder(FUNCTION_TAGS)
        WITH_VISION.write_model(folder / "seeing", 4096)
        models = folder / "tiny", MODELS / "pooled/mean", folder / "seeing"  # the second cannot chat
        self.server = self.started([SLUICE, "serve", *models, *SMALL], folder)
        self.start_browser()
        self.visit(self.server.url)
        self.assertEqual([text.split()[0] for text in self.texts("#model option")], ["tiny", "seeing"])
        self.assertFalse(self.find("#attach").is_displayed())
        self.set(max_tokens="3")
        Select(self.find("#model")).select_by_value("seeing")
        self.assertTrue(self.find("#attach").is_displayed())
        self.find("#files").send_keys(str(PICTURES / "small.png"))
        self.await_texts("#attached img", [""])

        Select(self.find("#model")).select_by_value("tiny")
        self.say("What is this?")
        self.await_text("#attached li", "cannot see pictures")
        self.assertEqual(self.texts(".turn"), [])
        Select(self.find("#model")).select_by_value("seeing")
        self.say("")
        self.await_text(".status", "seeing · ")
        self.await_texts("#model option:checked", ["seeing"])
        self.reload()
        self.assertEqual(self.find("#model").get_property("value"), "seeing")
        self.assert_no_errors()

        [chat] = self.in_store("getAll()")
        self.in_store(f"put({json.dumps({**chat, 'model': 'gone'})})")
        self.reload()
        self.assertEqual(self.texts("#model option:checked"), ["gone (not on this server)"])
        self.click(".regenerate")
        self.await_text(".status.failed", "gone")

    def test_a_key_an_error_and_stopping(self):
        self.open("open")
        self.say("Hello there, how are you today?")
        self.await_text(".status.failed", "API key")
        self.fill("#key", "wrong", Keys.ENTER)
        self.await_text("#notices", "refused that key")
        self.picture("locked")
        self.fill("#key", "open", Keys.ENTER)
        self.await_text("#model", "tiny")
        self.server.hold()
        self.say("")  # the message has been given back
        self.await_text(".status", "Reading the prompt")
        self.click("#stop")
        self.await_text(".status", "Stopped")
        self.server.release()
        self.assertEqual(self.server.prompt().count("Hello there"), 1)
        self.click("#new-chat")
        self.assertEqual(self.texts("article"), [])
        self.reload()
        self.await_text("#model", "tiny")
        self.server.stop()
        self.await_text("#notices", "the server does not answer")

    def test_a_phone_in_the_dark_over_plain_http(self):
        def brightness(name):
            color = self.find("body").value_of_css_property(name)
            return sum(map(int, re.findall(r"\d+", color)[:3])) / 3

        self.server = self.scripted(FUNCTION_TAGS, "open")
        self.start_browser()
        self.use_phone()
        self.use_colors("dark")
        self.visit(f"http://box.test:{self.server.port}")
        self.assertFalse(self.browser.execute_script("return isSecureContext"))
        self.assertGreater(brightness("color") - brightness("background-color"), 150)
        self.fill("#key", "open", Keys.ENTER)
        self.await_text("#model", "tiny")
        self.script(ANSWER)
        self.fill("#message", "Explain", Keys.ENTER, "w" * 60)
        self.click("#send")
        self.await_reply("The delta rule")
        self.assertEqual(self.texts(".bubble"), ["Explain\n" + "w" * 60])
        widths = self.browser.execute_script(
            "return ['html', '#chat'].map((each) => document.querySelector(each).scrollWidth)"
        )
        self.assertEqual(widths, [390, 390])
        self.assertLess(self.find(".regenerate").rect["y"], self.find("#composer").rect["y"])
        self.picture("phone")
        self.assertEqual(self.copied(".code button"), CODE)

        self.assertFalse(self.find("#sidebar").is_displayed())
        self.click("#menu")
        self.picture("phone-chats")
        self.click("#new-chat")
        self.assertEqual((self.find("#sidebar").is_displayed(), self.texts(".turn")), (False, []))
        self.click("#open-settings")
        self.picture("phone-settings")


class Pictures(PageCase):
    def paste(self, path):
        """Goes through the browser's clipboard and the keyboard, as a user does."""
        permissions = ["clipboardReadWrite", "clipboardSanitizedWrite"]
        self.devtools("Browser.grantPermissions", {"permissions": permissions, "origin": self.server.url})
        self.click("#message")
        self.browser.execute_script(
            "const bytes = Uint8Array.from(atob(arguments[0]), (each) => each.charCodeAt(0));"
            "const item = new ClipboardItem({'image/png': new Blob([bytes], {type: 'image/png'})});"
            "return navigator.clipboard.write([item]);",
            base64.b64encode(path.read_bytes()).decode(),
        )
        self.find("#message").send_keys(Keys.CONTROL, "v")

    def drop(self, *paths):
        data = {"items": [], "files": [*map(str, paths)], "dragOperationsMask": 1}
        for step in "dragEnter", "dragOver", "drop":
            self.devtools("Input.dispatchDragEvent", {"type": step, "x": 400, "y": 400, "data": data})

    def test_pasted_and_dropped_pictures_reach_the_model_and_are_kept(self):
        self.open(wire_format=WITH_VISION)
        self.paste(PICTURES / "small.png")
        self.await_texts("#attached img", [""])
        self.drop(PICTURES / "large.webp", PICTURES / "tall.jpg", PICTURES / "generate.py")
        self.await_text("#attached li", "generate.py is not a PNG")
        self.picture("attached")
        self.click("#attached li:nth-child(2) button")
        self.exchange("What are these?", "Colored blocks.")
        self.assertRegex(
            self.server.prompt(), r"user\n(<\|vision_start\|>(<\|image_pad\|>)+<\|vision_end\|>){2}What"
        )
        self.assertEqual(self.server.metrics()["encoded_images_total"], 2)
        self.reload()
        images = self.browser.find_elements(By.TAG_NAME, "img")
        wait_for(lambda: all(each.get_property("complete") for each in images))
        self.assertEqual([each.get_property("naturalWidth") for each in images], [170, 200])
        self.assert_no_errors()
        self.picture("pictures")

    def test_a_model_without_a_tower_takes_no_picture(self):
        self.open()
        self.paste(PICTURES / "small.png")
        self.await_text("#attached li", "cannot see pictures")


class Keeping(PageCase):
    def downloaded(self):
        folder = self.server.folder / "downloads"
        self.devtools("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(folder)})
        self.browser.find_element(By.XPATH, "//button[.='Download']").click()
        return json.loads(
            wait_for(lambda: "".join(path.read_text() for path in folder.glob("sluice-chat-*.json")))
        )

    def test_chats_outlast_a_reload_until_they_are_deleted(self):
        self.open()
        self.exchange("First", "One.")
        self.click("#new-chat")
        self.exchange("Second", "Two.")
        self.assertNotIn("First", self.server.prompt())
        self.reload()
        self.await_texts("#chats a", ["Second", "First"])
        self.assertEqual(self.texts(".bubble, .answer"), ["Second", "Two."])
        self.click("#chats li:last-child a")
        self.await_texts(".answer", ["One."])
        self.exchange("More", "Three.")
        self.assertRegex(self.server.prompt(), r"(?s)First.*One\..*More")
        self.await_texts("#chats a", ["First", "Second"])

        self.click("#chats button")
        self.browser.switch_to.alert.dismiss()
        self.assertEqual(len(self.in_store("getAll()")), 2)
        address = self.browser.current_url
        self.click("#chats button")
        self.browser.switch_to.alert.accept()
        self.await_texts("#chats a, .answer", ["Second"])
        self.visit(address)
        self.await_text("#notices", "no such chat")
        self.assert_no_errors()

    def test_a_reply_goes_on_while_another_chat_is_shown(self):
        self.open()
        self.server.hold()
        self.script("Done at last.")
        self.say("A slow question, which takes a while.")
        self.await_text(".status", "Reading the prompt")
        self.click("#new-chat")
        self.server.release()
        wait_for(lambda: self.in_store("getAll()")[0]["turns"][0]["status"])
        self.assertEqual(self.texts(".turn"), [])
        self.browser.back()
        self.await_reply("Done at last.")

    def test_closing_the_page_keeps_the_start_of_a_reply(self):
        self.open()
        slow = {"offline": False, "latency": 0, "downloadThroughput": 4000, "uploadThroughput": -1}
        self.devtools("Network.enable", {})
        self.devtools("Network.emulateNetworkConditions", slow)
        self.script("word " * 700)
        self.say("Go on.")
        wait_for(lambda: any(chat["turns"][0]["answer"] for chat in self.in_store("getAll()")))
        first, address = self.browser.current_window_handle, self.browser.current_url
        self.browser.switch_to.new_window("window")
        second = self.browser.current_window_handle
        self.browser.switch_to.window(first)
        self.browser.close()
        self.browser.switch_to.window(second)
        self.visit(address)
        self.assertRegex(self.texts(".status")[0], "^Unfinished")
        self.assertRegex(self.texts(".answer")[0], "^w")

    def test_two_tabs_follow_each_other_and_overwrite_nothing(self):
        self.open()
        self.exchange("Shared", "One.")
        first, address = self.browser.current_window_handle, self.browser.current_url
        self.browser.switch_to.new_window("window")
        second = self.browser.current_window_handle
        self.visit(address)
        self.exchange("From the second", "Two.")
        self.browser.switch_to.window(first)
        self.await_texts(".answer", ["One.", "Two."])

        self.click(".turn:last-child .edit")  # a tab does not follow while a message is edited
        self.browser.switch_to.window(second)
        self.exchange("Again from the second", "Three.")
        self.browser.switch_to.window(first)
        self.script("Four.")
        self.fill(".turn:last-child textarea", "From the first", Keys.ENTER)
        self.await_reply("Four.")
        self.await_text("#notices", "now a separate chat")
        for window, answers in (first, ["One.", "Four."]), (second, ["One.", "Two.", "Three."]):
            self.browser.switch_to.window(window)
            self.await_texts("#chats a", ["Shared", "Shared"])
            self.reload()
            self.assertEqual(self.texts(".answer"), answers)

    def test_a_chat_that_does_not_fit_is_reported_and_can_be_rescued(self):
        self.server = self.scripted(WITH_VISION)
        self.start_browser()
        self.devtools("Storage.overrideQuotaForOrigin", {"origin": self.server.url, "quotaSize": 200_000})
        self.visit(self.server.url)
        padded = self.server.folder / "padded.png"
        padded.write_bytes((PICTURES / "small.png").read_bytes() + random.Random(1).randbytes(500_000))
        self.find("#files").send_keys(str(padded))
        self.await_texts("#attached img", [""])
        self.exchange("Large", "Indeed.")
        self.await_text("#notices", "storage is full")
        self.picture("full")
        self.assertEqual(self.downloaded()["turns"][0]["answer"], "Indeed.")
        self.click("#new-chat")
        self.click("#chats a")
        self.await_texts(".answer", ["Indeed."])

        self.devtools("Storage.overrideQuotaForOrigin", {"origin": self.server.url})
        self.browser.find_element(By.XPATH, "//button[.='Try again']").click()
        self.await_texts("#notices p", [])
        self.reload()
        self.assertEqual(self.texts(".answer"), ["Indeed."])

    def test_a_chat_that_cannot_be_read_is_reported_and_left_alone(self):
        self.open()
        self.exchange("Good", "One.")
        [good] = self.in_store("getAll()")
        records = [
            ({**good, "id": "newer", "format": 2}, "a newer version"),
            ({**good, "id": "loop", "turns": [{**good["turns"][0], "parent": 0}]}, "damaged"),
            ({"id": "bare"}, "damaged"),
        ]
        for record, reason in records:
            self.in_store(f"put({json.dumps(record)})")
            self.visit(f"{self.server.url}/?{record['id']}#{record['id']}")
            self.await_text("#notices", reason)
        self.await_texts("#chats a", ["Good", "Good", "Good", "Unreadable chat"])
        self.assertEqual(self.downloaded(), {"id": "bare"})
        self.exchange("New", "Two.")
        for record, _ in records:
            self.assertEqual(self.in_store(f"get('{record['id']}')"), record)

    def test_a_browser_without_storage_can_still_chat(self):
        self.server = self.scripted(FUNCTION_TAGS)
        self.start_browser()
        refusal = "indexedDB.open = () => { throw new DOMException('Access is denied.', 'SecurityError'); }"
        self.devtools("Page.addScriptToEvaluateOnNewDocument", {"source": refusal})
        self.visit(self.server.url)
        self.await_text("#notices", "Saved chats cannot be read: Access is denied.")
        self.exchange("Hello", "Hi.")
        self.await_text("#notices", "“Hello” is not saved")
