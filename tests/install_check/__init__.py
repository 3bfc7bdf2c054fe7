"""Follows the README and the migration guide as a new user would: `python -m tests.install_check`."""
