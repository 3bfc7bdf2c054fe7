"""The read-only view that the commands, the admin, REST and the metrics share."""
