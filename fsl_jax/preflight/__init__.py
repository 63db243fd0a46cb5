"""Compiling a config's programs for a TPU slice that is not there, to learn whether they fit."""
