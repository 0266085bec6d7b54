"""Shows a report on a terminal, as JSON or as a web page, and loads a saved one."""
