import os
from pathlib import Path

import dj_database_url

BASE_DIR = Path(__file__).resolve().parent

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "rest_framework",
    "django_q",
    "django_leases",
    "testproject.pipeline",
]

Q_CLUSTER = {
    "orm": "default",
    "broker_class": "django_leases.broker.NotifyBroker",
    "workers": 8,  # one for each of the providers' slots, and one for the routines
    "timeout": 600,
    "retry": 660,
}

LEASES = {
    "LIMITS": {
        "provider:alpha": 4,
        "provider:beta": 3,
        "tokens:*": "100000/5s",  # for each provider
        "tenant:*": 3,  # for each tenant
    },
}

PROVIDERS = ["alpha", "beta"]
PROVIDERS_URL = os.environ.get("PROVIDERS_URL", "http://127.0.0.1:8765")

DATABASES = {"default": dj_database_url.parse(os.environ.get("DATABASE_URL") or f"sqlite:///{BASE_DIR}/db.sqlite3")}
if DATABASES["default"]["ENGINE"] == "django.db.backends.sqlite3":
    # Optional: readers and the writer no longer wait for each other.
    DATABASES["default"]["OPTIONS"] = {
        "init_command": "PRAGMA journal_mode=WAL",
        "transaction_mode": "IMMEDIATE",
        "timeout": 20,
    }

# With a SECRET_KEY of its own, the project is no longer in development.
DEBUG = "SECRET_KEY" not in os.environ
SECRET_KEY = os.environ.get("SECRET_KEY", "django-insecure-only-for-development")
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
ROOT_URLCONF = "testproject.urls"
STATIC_URL = "static/"
TIME_ZONE = "UTC"

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
        },
    },
]
