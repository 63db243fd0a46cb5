"""Config fields, options, recipes, loading and checks."""
