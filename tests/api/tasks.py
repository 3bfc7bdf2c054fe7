"""Actions for in-process tests."""

import asyncio

from django_leases import Defer, action, current_lease

RAN = []


@action(scopes=lambda scopes: scopes)
def work(label, scopes=("site",)):
    RAN.append(label)
    return label


@action(scopes=["site", "provider:{provider}", "tenant:{tenant}"])
def summarize(tenant, provider="openai"):
    RAN.append(tenant)
    return current_lease().scopes


@action(scopes=[])
def echo(value=None):
    return value


@action(scopes=["site"])
async def double(number):
    await asyncio.sleep(0)
    return [2 * number, current_lease().scopes]


@action(scopes=["site"])
def fail(secret="secret"):
    RAN.append("fail")
    raise ValueError("It broke.")


@action(scopes=["site"], unique="{doc}:{provider}")
def once(doc, provider="openai", fails=False):
    RAN.append(doc)
    if fails:
        raise ValueError("It broke.")


@action(scopes=["provider:{provider}"], backoff_base=20)
def call_provider(label, provider="openai", retry_after=None, pause=None, refusals=1):
    RAN.append(label)
    if RAN.count(label) <= refusals:
        raise Defer(retry_after, pause=pause)
    return label


@action(scopes={"tokens:a": "{estimate}"})
def spend(label, estimate, used=None):
    RAN.append(label)
    if used is not None:
        current_lease().settle("tokens:a", used)


@action(scopes={"tokens:a": "{estimate}"})
async def spend_async(label, estimate, used):
    RAN.append(label)
    current_lease().settle("tokens:a", used)
