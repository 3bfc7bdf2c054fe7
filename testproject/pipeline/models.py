from django.db import models


class Document(models.Model):
    tenant = models.SlugField()
    name = models.TextField()
    text = models.TextField()
    added_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.name


class Summary(models.Model):
    document = models.ForeignKey(Document, models.CASCADE, related_name="summaries")
    provider = models.SlugField()
    text = models.TextField()
    tokens = models.PositiveIntegerField()

    class Meta:
        verbose_name_plural = "summaries"
        constraints = [models.UniqueConstraint(name="one_summary_a_provider", fields=["document", "provider"])]

    def __str__(self) -> str:
        return self.text
