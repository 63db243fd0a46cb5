"""The page of `python -m fsl_jax label`."""
