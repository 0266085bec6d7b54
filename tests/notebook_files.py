"""Writes notebooks as Jupyter saves them."""

import json
import textwrap


def cell(source, kind="code", prompt=None, tags=()):
    lines = textwrap.dedent(source).strip("\n").splitlines(keepends=True)
    code = {"execution_count": prompt, "outputs": []} if kind == "code" else {}
    return {"cell_type": kind, **code, "metadata": {"tags": list(tags)} if tags else {}, "source": lines}


def document(*cells):
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    cells = [cell(each) if isinstance(each, str) else each for each in cells]
    return {"cells": cells, "metadata": {"kernelspec": kernel}, "nbformat": 4, "nbformat_minor": 4}


def write_notebook(file, *cells):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(document(*cells), indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    return file
