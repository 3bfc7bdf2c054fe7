"""A small Django project that uses django_leases. Start reading at settings.py and pipeline/tasks.py."""
