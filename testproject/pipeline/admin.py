from django.contrib import admin

from testproject.pipeline.models import Document, Summary


class SummaryInline(admin.TabularInline):
    model = Summary
    extra = 0


@admin.register(Document)
class DocumentAdmin(admin.ModelAdmin):
    list_display = ["name", "tenant", "added_at"]
    list_filter = ["tenant"]
    search_fields = ["name"]
    inlines = [SummaryInline]
