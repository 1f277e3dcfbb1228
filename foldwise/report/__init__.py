"""Turns Evidence into the terminal summary, the plots and the HTML report."""
