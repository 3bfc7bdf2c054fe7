"""Fields and indexes that mean the same on every database."""

from typing import TYPE_CHECKING, Any

from django.db import models

from django_leases.db import dialects

if TYPE_CHECKING:
    CharField = models.CharField[Any, Any]
else:
    CharField = models.CharField


class NameField(CharField):
    """Text that is compared byte for byte, so that "a", "A" and "a " stay three keys."""

    def db_type(self, connection: dialects.Connection) -> str:
        # Spelt "varchar", a key would get a second index on PostgreSQL, for LIKE.
        return f"character varying({self.max_length})"

    def db_parameters(self, connection: dialects.Connection) -> dict[str, Any]:
        return {**super().db_parameters(connection), "collation": dialects.exact_collation(connection)}


class PartialIndex(models.Index):
    """A partial index, or a whole one on MySQL, which has none: Django drops the condition there."""

    def check(self, model: type[models.Model], connection: dialects.Connection) -> list[Any]:
        return []

    def create_sql(self, model: Any, schema_editor: Any, *args: Any, **kwargs: Any) -> Any:
        fields = self.fields
        if schema_editor.connection.vendor == "postgresql":
            # It does not search by a column that the condition fixes, and so would read the whole index.
            fields = [name for name in fields if name not in dict(self.condition.children)]  # type: ignore[arg-type,union-attr]
        index = models.Index(fields=fields, name=self.name, condition=self.condition)
        return index.create_sql(model, schema_editor, *args, **kwargs)


class UniqueUnlessNull(models.UniqueConstraint):
    """Unique values, with the NULLs left out of the index where the database can do that."""

    def _for(self, schema_editor: Any) -> models.UniqueConstraint:
        partial = schema_editor.connection.features.supports_partial_indexes
        condition = models.Q((f"{self.fields[0]}__isnull", False)) if partial else None
        return models.UniqueConstraint(fields=self.fields, name=self.name, condition=condition)

    def constraint_sql(self, model: Any, schema_editor: Any) -> Any:
        return self._for(schema_editor).constraint_sql(model, schema_editor)

    def create_sql(self, model: Any, schema_editor: Any) -> Any:
        return self._for(schema_editor).create_sql(model, schema_editor)

    def remove_sql(self, model: Any, schema_editor: Any) -> Any:
        return self._for(schema_editor).remove_sql(model, schema_editor)
