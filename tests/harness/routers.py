class LeasesRouter:
    """Puts django_leases' tables, and only those, on the database named "leases"."""

    def db_for_read(self, model, **hints):
        return "leases" if model._meta.app_label == "django_leases" else None

    db_for_write = db_for_read

    def allow_migrate(self, db, app_label, **hints):
        return (db == "leases") == (app_label == "django_leases")
