"""Someone who runs `eranos app` in a folder of their own, and uses it in a browser."""

import re
import subprocess
import sys

from axe_playwright_python.sync_playwright import Axe

# Every page that anyone here has had checked, by its heading and its kinds of notice.
_CHECKED = set()


class Person:
    def __init__(self, browser, folder):
        self.folder, self.faults = folder, []
        self.page = browser.new_page(viewport={"width": 1280, "height": 720})
        self.page.set_default_timeout(120_000)
        self.page.on("pageerror", self.faults.append)
        self.page.on("dialog", self.faults.append)
        self.page.on("console", lambda one: one.type == "error" and self.faults.append(one.text))
        self.page.on("request", self._is_local)
        self.start()

    def start(self):
        words = [sys.executable, "-m", "eranos", "app", self.folder, "--port", "0", "--no-browser"]
        self.process = subprocess.Popen(words, stdout=subprocess.PIPE, text=True)
        self.address = re.search(r"http://127\.0\.0\.1:\d+/\S+", self.process.stdout.readline())[0]
        self.page.goto(self.address)
        self.look()

    def stop(self):
        self.process.kill()
        self.process.communicate()

    def restart(self, study):
        """As after a power cut."""
        self.stop()
        self.start()
        self.click(study)

    def _is_local(self, request):
        if not request.url.startswith((self.address, "data:")):
            self.faults.append(request.url)

    @property
    def text(self):
        return self.page.inner_text("main")

    def control(self, name):
        main = self.page.locator("main")
        found = main.get_by_role("button", name=name).or_(main.get_by_role("link", name=name))
        return found.first

    def click(self, name, *, expect=""):
        with self.page.expect_navigation():
            self.control(name).click()
        self.wait()
        assert expect in self.text, self.text

    def step(self, title):
        self.page.locator("nav").get_by_role("link", name=title).click()
        self.wait()

    def wait(self):
        self.page.wait_for_url(lambda url: "/work/" not in url)
        self.look()

    def fill(self, within=None, **by_label):
        for label, value in by_label.items():
            field = (within or self.page).get_by_label(label).filter(visible=True).first
            if value is True:
                field.check()
            elif not isinstance(value, str):
                field.set_input_files(value)
            elif field.evaluate("field => field.tagName") == "SELECT":
                field.select_option(label=value)
            else:
                field.fill(value)

    def group(self, name):
        return self.page.get_by_role("group", name=re.compile(f"^{name}")).first

    def open(self, summary):
        self.page.get_by_text(summary).evaluate("one => one.closest('details').open = true")

    def save(self, name):
        with self.page.expect_download() as coming:
            self.control(name).click()
        path = self.folder.parent / "post" / coming.value.suggested_filename
        coming.value.save_as(path)
        return path

    def look(self):
        """Every screen fits a small laptop, and has no serious fault of accessibility."""
        assert not self.faults
        assert self.page.evaluate("document.documentElement.scrollWidth") <= 1280
        assert not self.page.locator("main script, main b").count()
        parts = "main h1, main .notice, main form, main table, main svg"
        kind = self.page.inner_text("h1"), self.page.locator(parts).count()
        if kind not in _CHECKED:
            _CHECKED.add(kind)
            assert not self.serious_faults()

    def serious_faults(self):
        found = Axe().run(self.page).response["violations"]
        serious = (one for one in found if one["impact"] in ("serious", "critical"))
        return [(one["id"], [node["html"][:200] for node in one["nodes"][:3]]) for one in serious]
