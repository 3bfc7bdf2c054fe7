from django.db import models


class Document(models.Model):
    title = models.CharField(max_length=100)

    def __str__(self):
        return self.title
