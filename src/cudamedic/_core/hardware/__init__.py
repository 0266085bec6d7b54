"""Cards, machines and the host's memory, and the releases of drivers and wheels."""
