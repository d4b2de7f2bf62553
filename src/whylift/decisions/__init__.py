"""From effects to who gets which offer."""
