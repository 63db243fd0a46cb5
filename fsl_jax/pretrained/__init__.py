"""Weights that were trained elsewhere: DINOv2's, and PyTorch checkpoints of FEAT, EGNN and DPGN."""
