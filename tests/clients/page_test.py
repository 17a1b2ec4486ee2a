"""The built-in page in headless Chromium. $SLUICE_SCREENSHOTS may name a folder for pictures of it."""

import base64
import os
import shutil
from pathlib import Path

from rig import ServerCase, wait_for
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from formats import FUNCTION_TAGS, MODELS, WITH_VISION

ANSWER = """## The delta rule

It **corrects** the state by its *error*, in `a_b < c`:

1. Read with the key.
   - first decay
   - then project
2. Write the difference.

```cpp
if (a < b && c) state += beta * error;
```

| Layer | State |
|---|--:|
| Delta | 45 MB |

> See [the notes](https://example.test/notes), not [this](javascript:alert(1)).

<img src=x onerror="document.title='taken'"><script>document.title='taken'</script> ![x](https://example.test/x.png)"""


class Page(ServerCase):
    def open(self, *key, wire_format=FUNCTION_TAGS):
        self.server = self.scripted(wire_format, *key)
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        # The sandbox cannot start as root. No name resolves, so the browser talks to the server alone.
        for flag in (
            "headless",
            "no-sandbox",
            "disable-dev-shm-usage",
            "window-size=1000,1100",
            "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ):
            options.add_argument("--" + flag)
        self.browser = webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))
        self.addCleanup(self.browser.quit)
        self.browser.get(self.server.url)

    def texts(self, selector):
        return self.browser.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map((each) => each.textContent)", selector
        )

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def await_text(self, selector, words):
        wait_for(lambda: words in "".join(self.texts(selector)[-1:]))

    def picture(self, name):
        if folder := os.environ.get("SLUICE_SCREENSHOTS"):
            self.browser.save_screenshot(Path(folder) / f"{name}.png")

    def say(self, text):
        wait_for(self.find("#send").is_displayed)
        self.find("#message").send_keys(text, Keys.ENTER)

    def test_a_chat_with_progress_markdown_and_reuse(self):
        self.open()
        self.await_text("#model", "tiny")
        self.server.hold()
        self.server.script(
            FUNCTION_TAGS.reply(ANSWER, (), "Let me <b>think</b>."), FUNCTION_TAGS.reply("Gladly.", (), "")
        )
        self.say("Explain the <i>delta rule</i>, please.")
        self.await_text(".status", "Reading the prompt")
        self.assertTrue(self.find("progress").is_displayed())
        self.picture("reading")
        self.server.release()
        self.await_text(".status", "prompt tokens reused")
        self.say("Thanks.")
        self.await_text(".answer", "Gladly.")
        self.await_text("#reused", "% of prompts")
        self.assertIn(ANSWER, self.server.prompt())
        self.assertRegex(self.texts("#memory")[0], r"^\d+ MB$")

        self.assertEqual(
            (self.texts(".reasoning")[0], self.find(".reasoning").is_displayed()),
            ("Let me <b>think</b>.", False),
        )
        self.find("summary").click()
        self.assertTrue(self.find(".reasoning").is_displayed())
        for selector, expected in {
            "h3": ["The delta rule"],
            "strong, em, p code": ["corrects", "error", "a_b < c"],
            "ol ul li": ["first decay", "then project"],
            "pre": ["if (a < b && c) state += beta * error;"],
            "td": ["Delta", "45 MB"],
            "a": ["the notes", "x"],
            "img, script, b, i": [],
        }.items():
            self.assertEqual(self.texts(f"main :is({selector})"), expected)
        self.assertIn("<img src=x", self.texts(".answer")[0])
        self.assertEqual((self.browser.title, self.browser.get_log("browser")), ("Sluice", []))
        loaded = self.browser.execute_script(
            "return performance.getEntriesByType('resource').map((each) => each.name)"
        )
        self.assertEqual({name.startswith(self.server.url) for name in loaded}, {True})
        self.picture("chat")

    def paste(self, path):
        """Goes through the browser's clipboard and the keyboard, as a user does."""
        permissions = {
            "permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"],
            "origin": self.server.url,
        }
        self.browser.execute_cdp_cmd("Browser.grantPermissions", permissions)
        self.find("#message").click()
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
            self.browser.execute_cdp_cmd(
                "Input.dispatchDragEvent", {"type": step, "x": 400, "y": 400, "data": data}
            )

    def test_pasted_and_dropped_pictures_reach_the_model(self):
        pictures = MODELS.parent / "images"
        self.open(wire_format=WITH_VISION)
        self.await_text("#model", "tiny")
        self.paste(pictures / "small.png")
        wait_for(lambda: len(self.texts("#attached img")) == 1)
        self.drop(pictures / "large.webp", pictures / "tall.jpg", pictures / "generate.py")
        self.await_text("#attached li", "generate.py is not a PNG")
        self.picture("attached")
        self.find("#attached li:nth-child(2) button").click()
        self.server.script(WITH_VISION.reply("Colored blocks.", (), ""))
        self.say("What are these?")
        self.await_text(".status", "prompt tokens reused")
        self.assertRegex(
            self.server.prompt(), r"user\n(<\|vision_start\|>(<\|image_pad\|>)+<\|vision_end\|>){2}What"
        )
        self.assertEqual(self.server.metrics()["encoded_images_total"], 2)
        widths = [
            each.get_property("naturalWidth") for each in self.browser.find_elements(By.TAG_NAME, "img")
        ]
        self.assertEqual((widths, self.browser.get_log("browser")), ([170, 200], []))
        self.picture("pictures")

    def test_a_model_without_a_tower_takes_no_picture(self):
        self.open()
        self.await_text("#model", "tiny")
        self.paste(MODELS.parent / "images/small.png")
        self.await_text("#attached li", "cannot see pictures")

    def test_a_key_an_error_and_stopping_on_a_small_dark_screen(self):
        self.open("open")
        self.browser.execute_cdp_cmd(
            "Emulation.setDeviceMetricsOverride",
            {"width": 390, "height": 760, "deviceScaleFactor": 1, "mobile": False},
        )
        self.browser.execute_cdp_cmd(
            "Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": "dark"}]}
        )
        self.say("Hello there, how are you today?")
        self.await_text(".failed", "API key")
        self.picture("locked")
        self.find("#key").send_keys("open", Keys.ENTER)
        self.await_text("#model", "tiny")
        self.server.hold()
        self.say("")  # the message has been given back
        self.await_text(".status", "Reading the prompt")
        self.find("#stop").click()
        self.await_text(".status", "Stopped")
        self.server.release()
        self.assertEqual(self.server.prompt().count("Hello there"), 1)
        self.find("#clear").click()
        self.assertEqual(self.texts("article"), [])
