from django_leases import action

from ..recording import body


@action(scopes=["site"])
def job(number, seconds):
    return body(number, seconds)
