from datetime import timedelta

from django.conf import settings
from django.db.models import Sum
from django.utils import timezone

from django_leases import Defer, action, current_lease, routine
from testproject.pipeline import client
from testproject.pipeline.models import Document, Summary


@action(
    scopes={"provider:{provider}": 1, "tenant:{tenant}": 1, "tokens:{provider}": "{tokens}"},
    unique="{document_id}:{provider}",
    retries=3,
    retry_on=OSError,
    backoff_base=1,
    timeout=30,
)
def summarize(document_id: int, tenant: str, provider: str, tokens: int) -> str:
    document = Document.objects.get(pk=document_id)
    try:
        reply = client.summarize(provider, document.text)
    except client.TooManyRequests as refusal:
        current_lease().settle(f"tokens:{provider}", 0)
        raise Defer(refusal.retry_after, pause=f"provider:{provider}") from None
    current_lease().settle(f"tokens:{provider}", reply["tokens"])
    # An action runs again if its worker dies, so saving twice must be harmless.
    document.summaries.update_or_create(
        provider=provider, defaults={"text": reply["summary"], "tokens": reply["tokens"]}
    )
    return reply["summary"]


@action(scopes=[])
def summarize_all(after: int = 0) -> int:
    """Sends each document with an id above `after` to each provider, unless it is in line already."""
    return summarize.enqueue_many(
        {"document_id": pk, "tenant": tenant, "provider": provider, "tokens": client.most_tokens(text)}
        for pk, tenant, text in Document.objects.filter(pk__gt=after).values_list("pk", "tenant", "text").iterator()
        for provider in settings.PROVIDERS
    )


@routine(every=5)
def count_tokens() -> dict[str, int]:
    """Each tenant's bill so far. The admin shows it as the tick's result."""
    return dict(Summary.objects.values_list("document__tenant").annotate(Sum("tokens")))


@routine(cron="0 3 * * *")
def forget_old_documents() -> int:
    deleted, _ = Document.objects.filter(added_at__lt=timezone.now() - timedelta(days=30)).delete()
    return deleted
