"""The main job: from a campaign table to a decision."""
