"""Uses the pages as a person would: reads their text, follows their links and presses their buttons."""

import re
from html import unescape
from urllib.parse import urljoin

from django.utils.html import strip_tags

ROOT = "/admin/django_leases/"
LISTS = [
    "",
    "action/",
    "action/waiters/",
    "scope/",
    "leaseslot/",
    "routinewatermark/",
    "routinewatermark/duplicates/",
]


def text_of(html):
    return " ".join(unescape(strip_tags(html.replace("<", " <"))).split())


class Visitor:
    def __init__(self, client):
        self.client = client

    def get(self, url, **query):
        return self.client.get(urljoin(ROOT, url), query or None)

    def post(self, url, **data):
        return self.client.post(urljoin(ROOT, url), data)

    def open(self, url, **query):
        return Page(self, self.client.get(urljoin(ROOT, url), query or None, follow=True))


class Page:
    def __init__(self, visitor, response):
        assert response.status_code == 200
        self.visitor, self.context = visitor, response.context
        self.url = response.wsgi_request.get_full_path()
        self.html = response.text.partition("<main")[2].partition(">")[2].partition("</main>")[0]
        self.text = text_of(self.html)

    def __contains__(self, text):
        return text in self.text

    def __repr__(self):
        return self.text

    @property
    def ids(self):
        """Of the actions in the table, from the top."""
        return [int(pk) for pk in re.findall(r'<th scope="row"><a class="name" href="[^"]*/action/(\d+)/', self.html)]

    def _addresses(self, tag, attribute):
        found = {}
        for attributes, inner in re.findall(rf"<{tag} ([^>]*)>(.*?)</{tag}>", self.html, re.DOTALL):
            named = {name: unescape(value) for name, value in re.findall(r'([\w-]+)="([^"]*)"', attributes)}
            if attribute in named:
                found.setdefault(named.get("aria-label") or text_of(inner), named)
        return found

    @property
    def links(self):
        return {label: urljoin(self.url, link["href"]) for label, link in self._addresses("a", "href").items()}

    @property
    def buttons(self):
        return self._addresses("button", "formaction")

    def follow(self, label):
        return self.visitor.open(self.links[label])

    def press(self, label, **data):
        button = self.buttons[label]
        data["next"] = unescape(re.search(r'name="next" value="([^"]*)"', self.html)[1])
        data |= {button["name"]: button["value"]} if "name" in button else {}
        return self.submit(button["formaction"], **data)

    def submit(self, url, **data):
        return Page(self.visitor, self.visitor.client.post(urljoin(ROOT, url), data, follow=True))

    def confirm(self):
        return self.press("Yes, go ahead")
