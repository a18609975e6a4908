"""The cases, by family of operators."""
