"""The one tree engine. It knows nothing of causes."""
