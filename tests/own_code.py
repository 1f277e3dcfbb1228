"""Writes modules as a user would. The fixture `code_folder` is a working folder for them."""

from textwrap import dedent


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(dedent(text).encode())
    return path


def write_house_rules(desk, limit):
    """Writes `house_rules:fits_the_shelf` beside the experiments. A model of `sales` predicts some 80."""
    source = f"""
        import foldwise

        def fits_the_shelf(result):
            most = result.out_of_fold["prediction"].max()
            message = f"Up to {{most:.0f}} units are predicted, and <b>{limit}</b> fit."
            return foldwise.Finding("FAIL" if most > {limit} else "PASS", message, most)
    """
    write(desk.folder / "experiments" / "house_rules.py", source)
