"""One working experiment per task, with its data. `foldwise init` copies them."""
