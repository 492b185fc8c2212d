"""Turns the results into Markdown tables and a picture."""
