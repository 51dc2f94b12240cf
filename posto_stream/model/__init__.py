"""Model files, the expression language and the compiled kernel."""
