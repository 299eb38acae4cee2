"""Send a form of the page that a visitor is on, as a browser would."""

import re
from html.parser import HTMLParser


class _Forms(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.by_action = {}
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        own = dict(attributes)
        if tag == "form":
            self.fields = self.by_action[own["action"].rpartition("/")[2]] = {}
        elif tag == "select":
            self.list = own["name"]
        elif tag == "option" and ("selected" in own or self.list not in self.fields):
            self.fields[self.list] = own["value"]
        elif tag == "input" and (own["type"] in ("text", "hidden") or "checked" in own):
            self.fields[own["name"]] = own["value"]


def shown(visitor, action):
    return _Forms(visitor.html).by_action[action]


def send(visitor, action, changes=(), *, tick=()):
    """`tick` has the beginnings of the labels of boxes."""
    fields = shown(visitor, action) | dict(changes)
    for words in tick:
        box = rf'name="([^"]*)" value="([^"]*)"[^>]*>\s*<label[^>]*>{words}'
        fields.update([re.search(box, visitor.html).groups()])
    return visitor.post(f"{visitor.path.rpartition('/')[0]}/{action}", fields)


def errors(visitor):
    """By field."""
    return dict(re.findall(r'class="error" id="([^"]*)-error">([^<]*)', visitor.html))
