"""Makes the placeholders that a job reads as metrics improve, so that it keeps a best model and does not stop early."""
