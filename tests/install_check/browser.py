import re
from urllib.parse import urlencode, urljoin
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener


class Browser:
    """A session in the admin of a site on loopback."""

    def __init__(self, site, username, password):
        self.site, self._opener = site, build_opener(ProxyHandler({}), HTTPCookieProcessor())
        token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', self.open("/admin/login/"))[1]
        form = {"username": username, "password": password, "csrfmiddlewaretoken": token, "next": "/admin/"}
        assert "Log out" in self.open("/admin/login/", urlencode(form).encode())

    def open(self, path, form=None):
        with self._opener.open(urljoin(self.site, path), form, timeout=30) as response:
            return response.read().decode(errors="replace")
