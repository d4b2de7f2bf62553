"""Models of each unit's effect."""
