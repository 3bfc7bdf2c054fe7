"""The REST API. It reads through `status` and changes things through `protocol`, as the admin and commands do."""
