"""Speed beside PyTorch. docs/performance.md has the method and the figures."""
