"""Finished runs side by side, with paired intervals and the published figures."""
