"""The HTML report. It computes nothing."""
