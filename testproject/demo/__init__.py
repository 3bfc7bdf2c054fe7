"""`make demo`: runs the project on a database and a cluster of its own, and removes both afterwards."""
