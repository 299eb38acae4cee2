"""The application without a browser. The `visitor` fixture works in an empty folder."""

import html
import io
import re
from pathlib import Path

from eranos.app.jobs import Jobs
from eranos.app.site import site


class Visitor:
    def __init__(self):
        self.jobs = Jobs()
        app = site(self.jobs)
        app.testing = True
        self.client, self.html, self.path = app.test_client(), "", "/"

    @property
    def text(self):
        """What the page says."""
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", self.html)).split())

    def get(self, path):
        answer = self.client.get(path, follow_redirects=True)
        self.html, self.path = answer.text, answer.request.path
        return self.text

    def post(self, path, fields=(), **more):
        """A Path, or a pair of a name and bytes, is a file. It returns the next page's text."""
        data = {name: _sent(value) for name, value in (dict(fields) | more).items()}
        answer = self.client.post(path, data=data)
        assert answer.status_code == 303, answer.text
        for job in self.jobs.running():
            job.over.wait()
        assert "did not expect" not in self.get(answer.location)
        return self.text

    def value(self, name):
        """That of a text or a hidden field."""
        return html.unescape(re.search(rf'name="{name}"[^>]*? value="([^"]*)"', self.html)[1])

    def download(self, path):
        with self.client.get(path) as answer:
            assert answer.status_code == 200
            return answer.data


def _sent(value):
    if isinstance(value, list):
        return list(map(_sent, value))
    if isinstance(value, Path):
        value = value.name, value.read_bytes()
    return (io.BytesIO(value[1]), value[0]) if isinstance(value, tuple) else value
