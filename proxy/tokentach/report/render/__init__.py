"""Prints a report. `content` decides what a reader is shown; `text` and `html` only lay it out."""
