"""Few-shot image classification with graph networks, in JAX."""
