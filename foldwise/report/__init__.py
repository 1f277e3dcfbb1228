"""From Evidence to the terminal summary, plots and the HTML report."""
