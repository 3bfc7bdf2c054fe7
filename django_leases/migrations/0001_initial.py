import django.db.models.deletion
from django.db import migrations, models

import django_leases.db.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Bell",
            fields=[
                ("queue", django_leases.db.fields.NameField(max_length=200, primary_key=True, serialize=False)),
                ("pending", models.IntegerField(db_default=0, default=0)),
                ("rung_at", models.FloatField(db_default=0, default=0)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Cluster",
            fields=[
                ("id", django_leases.db.fields.NameField(max_length=32, primary_key=True, serialize=False)),
                ("queue", django_leases.db.fields.NameField(max_length=200)),
                ("host", models.CharField(max_length=255)),
                ("pid", models.IntegerField()),
                ("keeper_pid", models.IntegerField()),
                ("workers", models.IntegerField()),
                ("idle", models.IntegerField()),
                ("deaf", models.BooleanField()),
                ("started_at", models.FloatField()),
                ("seen_at", models.FloatField()),
                ("expires_at", models.FloatField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Lane",
            fields=[
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("name", django_leases.db.fields.NameField(max_length=640)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="RoutineWatermark",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", django_leases.db.fields.NameField(max_length=200, unique=True, verbose_name="name")),
                ("declaration", models.TextField()),
                ("in_code", models.BooleanField(default=False)),
                ("declared_at", models.FloatField(default=0)),
                ("retired", models.BooleanField(default=False)),
                ("paused", models.BooleanField(default=False, verbose_name="paused")),
                ("generation", models.IntegerField(default=0, verbose_name="generation")),
                ("watermark", models.BigIntegerField(default=0, verbose_name="watermark")),
                ("last_tick", models.FloatField(blank=True, null=True)),
                ("last_action", models.BigIntegerField(blank=True, null=True)),
            ],
            options={
                "verbose_name": "routine",
                "verbose_name_plural": "routines",
            },
        ),
        migrations.CreateModel(
            name="Sample",
            fields=[
                ("at", models.BigIntegerField(primary_key=True, serialize=False)),
                ("running", models.IntegerField()),
                ("waiting", models.BigIntegerField()),
                ("scopes", models.JSONField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Scope",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", django_leases.db.fields.NameField(max_length=200, unique=True, verbose_name="name")),
                ("override", django_leases.db.fields.NameField(blank=True, db_default="", default="", max_length=100)),
                ("paused", models.BooleanField(db_default=False, default=False, verbose_name="paused")),
                ("cooldown_until", models.FloatField(db_default=0, default=0)),
            ],
            options={
                "verbose_name": "scope",
                "verbose_name_plural": "scopes",
            },
        ),
        migrations.CreateModel(
            name="Turnstile",
            fields=[
                ("id", models.IntegerField(primary_key=True, serialize=False)),
                ("token", models.BigIntegerField()),
                ("previous", models.BigIntegerField(db_default=0, default=0)),
                ("skew", models.FloatField(db_default=0, default=0)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Action",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("func", django_leases.db.fields.NameField(max_length=255, verbose_name="function")),
                ("arguments", models.TextField()),
                ("line", django_leases.db.fields.NameField(max_length=640)),
                ("amounts", models.TextField(blank=True, db_default="", default="")),
                ("tier", models.SmallIntegerField(db_default=0, default=0)),
                ("max_crashes", models.IntegerField(db_default=2, default=2)),
                (
                    "unique_key",
                    django_leases.db.fields.NameField(blank=True, db_default="", default="", max_length=200),
                ),
                ("unique_lock", django_leases.db.fields.NameField(blank=True, max_length=64, null=True)),
                (
                    "state",
                    django_leases.db.fields.NameField(
                        choices=[
                            ("scheduled", "scheduled"),
                            ("waiting", "waiting"),
                            ("deferred", "deferred"),
                            ("running", "running"),
                            ("succeeded", "succeeded"),
                            ("failed", "failed"),
                            ("cancelled", "cancelled"),
                        ],
                        max_length=9,
                        verbose_name="state",
                    ),
                ),
                ("generation", models.IntegerField(db_default=0, default=0, verbose_name="generation")),
                ("enqueued_at", models.FloatField()),
                ("run_after", models.FloatField(blank=True, null=True)),
                ("since", models.FloatField()),
                ("admit_at", models.FloatField(blank=True, null=True)),
                ("stranded", models.BooleanField(db_default=False, default=False, verbose_name="stranded")),
                ("token", models.BigIntegerField(blank=True, null=True)),
                (
                    "holder",
                    django_leases.db.fields.NameField(
                        blank=True, db_default="", default="", max_length=255, verbose_name="holder"
                    ),
                ),
                ("started_at", models.FloatField(blank=True, null=True)),
                ("expires_at", models.FloatField(blank=True, null=True)),
                (
                    "stop",
                    django_leases.db.fields.NameField(
                        blank=True,
                        choices=[("cancel", "cancelled"), ("revoke", "revoked")],
                        db_default="",
                        default="",
                        max_length=6,
                    ),
                ),
                ("failures", models.IntegerField(db_default=0, default=0)),
                ("crashes", models.IntegerField(db_default=0, default=0)),
                ("deferrals", models.IntegerField(db_default=0, default=0)),
                ("history", models.TextField(blank=True, db_default="", default="")),
                ("note", models.TextField(blank=True, db_default="", default="")),
                ("result", models.TextField(blank=True, db_default="", default="")),
                (
                    "routine",
                    django_leases.db.fields.NameField(
                        blank=True, db_default="", default="", max_length=200, verbose_name="routine"
                    ),
                ),
                ("chain", models.BigIntegerField(blank=True, null=True)),
                ("tick_at", models.FloatField(blank=True, null=True)),
                ("tip", models.BooleanField(db_default=False, default=False)),
            ],
            options={
                "verbose_name": "action",
                "verbose_name_plural": "actions",
                "indexes": [
                    django_leases.db.fields.PartialIndex(
                        condition=models.Q(("state", "waiting")),
                        fields=["state", "line", "tier", "id", "since"],
                        name="leases_in_line",
                    ),
                    django_leases.db.fields.PartialIndex(
                        condition=models.Q(("admit_at__isnull", False)), fields=["admit_at"], name="leases_arrivals"
                    ),
                    django_leases.db.fields.PartialIndex(
                        condition=models.Q(("expires_at__isnull", False)), fields=["expires_at"], name="leases_expiring"
                    ),
                    django_leases.db.fields.PartialIndex(
                        condition=models.Q(("tip", True)), fields=["tip", "routine"], name="leases_tips"
                    ),
                    models.Index(fields=["state", "since", "id"], name="leases_by_state"),
                ],
                "constraints": [
                    django_leases.db.fields.UniqueUnlessNull(
                        fields=("unique_lock",), name="leases_unique_while_unfinished"
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("expires_at__isnull", False), ("state", "running"), ("token__isnull", False)),
                            models.Q(
                                ("token__isnull", True),
                                models.Q(
                                    ("state", "waiting"),
                                    models.Q(("admit_at__isnull", False), ("state__in", ["scheduled", "deferred"])),
                                    models.Q(
                                        ("state__in", ["succeeded", "failed", "cancelled"]),
                                        ("unique_lock__isnull", True),
                                    ),
                                    _connector="OR",
                                ),
                            ),
                            _connector="OR",
                        ),
                        name="leases_possible_state",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Charge",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("scope", django_leases.db.fields.NameField(max_length=200)),
                ("bucket", models.BigIntegerField()),
                ("amount", models.BigIntegerField()),
                ("expires_at", models.FloatField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=("scope", "bucket"), name="leases_charge_once")],
            },
        ),
        migrations.CreateModel(
            name="Line",
            fields=[
                ("name", django_leases.db.fields.NameField(max_length=640, primary_key=True, serialize=False)),
                ("lane", models.BigIntegerField()),
                ("head", models.BigIntegerField()),
                ("tier", models.SmallIntegerField()),
                ("turn", models.BigIntegerField()),
                ("opener", models.BigIntegerField()),
                ("streak", models.BigIntegerField(db_default=0, default=0)),
                ("parked_on", django_leases.db.fields.NameField(db_default="", default="", max_length=200)),
                ("wake_at", models.FloatField(null=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["parked_on", "lane", "tier", "turn", "opener"], name="leases_line_order"),
                    django_leases.db.fields.PartialIndex(
                        condition=models.Q(("wake_at__isnull", False)), fields=["wake_at"], name="leases_line_wake"
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="LeaseSlot",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("scope", django_leases.db.fields.NameField(max_length=200, verbose_name="scope")),
                ("amount", models.IntegerField(verbose_name="amount")),
                ("token", models.BigIntegerField(verbose_name="token")),
                ("tier", models.SmallIntegerField()),
                ("turn", models.BigIntegerField()),
                (
                    "action",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="django_leases.action",
                    ),
                ),
            ],
            options={
                "verbose_name": "lease slot",
                "verbose_name_plural": "lease slots",
                "constraints": [models.UniqueConstraint(fields=("scope", "token"), name="leases_slot_once")],
            },
        ),
    ]
