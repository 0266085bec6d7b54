"""What `extension` needs to know of a live IPython kernel."""
