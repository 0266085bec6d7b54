"""One module for each third-party library that needs help, started when the job imports it."""
