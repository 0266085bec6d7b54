"""The reports of each command as data, and their JSON."""
