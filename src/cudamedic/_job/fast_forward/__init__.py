"""Makes a long job short by leaving out its work, and never its control flow. docs/design.md describes the gears."""
