"""`fix`: proposes patches from a rehearsal's facts, and keeps those that another rehearsal confirms.

What to change for each cause is in its own folder, as `_causes/<cause>/patch.py`. This package has the tools that those
share (`code`, `edits`, `fault`, `placing`, `keeping`, `settings`), the judges (`judging`, `references`,
`equality`), and the loop around them (`mending`).
"""
