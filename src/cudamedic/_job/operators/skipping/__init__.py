"""What stands in for the values that `auto` mode does not compute."""
