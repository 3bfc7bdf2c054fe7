"""JSON in and JSON out, whatever parsers and renderers the project has chosen for its own API."""

import json
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import IO, Any, cast, overload

from rest_framework.exceptions import APIException
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.renderers import BaseRenderer, JSONRenderer
from rest_framework.request import Request
from rest_framework.utils.encoders import JSONEncoder

from django_leases import values

# Room for the largest arguments, and the fields beside them.
MAX_BODY = values.MAX_JSON + 16 * 1024
MAX_DIGITS = 4000


class Refusal(APIException):
    """An answer other than success. With a `field` its body has the shape of a validation error's."""

    def __init__(self, status: int, message: str, field: str = "", *, wait: int | None = None) -> None:
        super().__init__({field: [message]} if field else message)
        self.status_code, self.wait = status, wait


class Parser(BaseParser):
    media_type = "application/json"

    def parse(self, stream: IO[bytes], media_type: str | None = None, parser_context: object = None) -> Any:
        if len(raw := stream.read(MAX_BODY + 1)) > MAX_BODY:
            raise Refusal(413, f"The body may have {MAX_BODY:,} bytes. Pass large data by its id.", "body")
        try:
            # A number that cannot be held becomes infinite, so that its field refuses it by name.
            data = json.loads(raw, parse_int=lambda digits: int(digits) if len(digits) < MAX_DIGITS else float(digits))
        except RecursionError:
            raise Refusal(400, f"JSON cannot be nested more than {values.MAX_DEPTH} deep.", "body") from None
        except ValueError as error:
            raise Refusal(400, f"The body is not JSON: {error}.", "body") from None
        if not isinstance(data, dict):
            raise Refusal(400, "The body must be a JSON object.", "body")
        return data


def body_of(request: Request) -> Mapping[str, Any]:
    # Django reads a body of unknown length as empty, which would turn a dry run into a real one.
    if request.headers.get("Transfer-Encoding") and not request.headers.get("Content-Length"):
        raise Refusal(411, "Send the body with a Content-Length header, and not in chunks.", "body")
    return cast("Mapping[str, Any]", request.data)


@overload
def utc(moment: float) -> datetime: ...
@overload
def utc(moment: float | None) -> datetime | None: ...
def utc(moment: float | None) -> datetime | None:
    return None if moment is None else datetime.fromtimestamp(min(moment, values.LAST_MOMENT), UTC)


class Encoder(JSONEncoder):
    def default(self, obj: Any) -> Any:
        # A client cannot know the project's time zone, which is what a naive datetime is in.
        return super().default(utc(values.to_moment(obj)) if isinstance(obj, datetime) else obj)


class Renderer(JSONRenderer):
    encoder_class = Encoder
    ensure_ascii = True  # arguments and results may hold lone surrogates, which UTF-8 cannot


class AlwaysJson(DefaultContentNegotiation):
    def select_renderer(
        self, request: Request, renderers: Iterable[BaseRenderer], format_suffix: str | None = None
    ) -> tuple[BaseRenderer, str]:
        return Renderer(), Renderer.media_type
