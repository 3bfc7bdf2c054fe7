"""An app whose code differs between two releases: RELEASE says which one this process has."""

import os

from django_leases import action, routine
from tests.app.tasks import hold

RELEASE = os.environ.get("RELEASE", "new")


@routine(name="rescheduled", **{"old": {"cron": "@yearly"}, "new": {"every": 1}}[RELEASE])
def rescheduled():
    hold("rescheduled")


if RELEASE == "old":

    @routine(every=1, name="removed")
    def removed():
        hold("removed")

else:

    @routine(every=1, name="added")
    def added():
        hold("added")

    @action(scopes=["one:a"])
    def added_action(label):
        hold(label)
