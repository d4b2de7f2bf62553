"""The model file, and writing output safely."""
