"""Reading files, checking roles and encoding features."""
