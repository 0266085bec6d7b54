"""Intercepts torch's operators, and knows each one's values, assertions and work."""
