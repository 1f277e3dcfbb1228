"""Writes modules as a user would. The fixture `code_folder` is a working folder for them."""

from textwrap import dedent


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(dedent(text).encode())
    return path
