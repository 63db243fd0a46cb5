"""Episodic evaluation on features, with paired intervals."""
