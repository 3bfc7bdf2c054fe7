"""The providers' client."""

import json
from typing import TypedDict
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from django.conf import settings

MAX_REPLY_TOKENS = 1000

# The stand-ins are on loopback, which no proxy in the environment could reach.
_opener = build_opener(ProxyHandler({}))


class Reply(TypedDict):
    summary: str
    tokens: int


class TooManyRequests(Exception):
    def __init__(self, retry_after: str | None) -> None:
        super().__init__(retry_after)
        self.retry_after = retry_after


def most_tokens(text: str) -> int:
    """What a request could cost. Only the reply says what it did cost."""
    return len(text) // 4 + MAX_REPLY_TOKENS


def summarize(provider: str, text: str) -> Reply:
    try:
        with _opener.open(f"{settings.PROVIDERS_URL}/{provider}", text.encode(), timeout=20) as response:
            return json.load(response)
    except HTTPError as error:
        error.close()
        if error.code == 429:
            raise TooManyRequests(error.headers["Retry-After"]) from None
        raise
